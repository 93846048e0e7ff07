// Gives every request on an HTTP/1 connection to the filters, and follows the replies that the
// guest gets, to know whose turn it is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "agent/gateway/filters/filter_chain.h"

namespace mayfly::agent::gateway {

/// Its methods mean what Inspector's do.
class HttpInspector {
 public:
  /// Further requests wait until some of these have been answered.
  static constexpr std::size_t kMaxUnanswered = 256;

  /// The server already has the first `sent` bytes of the request line.
  HttpInspector(FilterChain& filters, std::size_t sent) : filters_(filters), sent_(sent) {}

  std::string_view from_guest(std::string_view& bytes);
  void from_server(std::string_view bytes);
  bool waits_for_server() const {
    return !request_ && !unanswered_.empty() &&
           (unanswered_.back().is_upgrade || unanswered_.size() >= kMaxUnanswered);
  }
  bool may_answer() const {
    return follows_replies_ && !reply_ && unanswered_.size() == (in_head_ ? 0 : 1);
  }
  std::string_view append_filters(Filters more);
  /// A reply's last byte is not skipped, so only from_server() ever ends one.
  std::uint64_t may_skip_from_server() const {
    return follows_replies_ ? std::max<std::uint64_t>(body_left_, 1) - 1 : UINT64_MAX;
  }
  void skip_from_server(std::size_t count) { body_left_ -= follows_replies_ ? count : 0; }

 private:
  struct Asked {
    bool is_head = false;
    bool is_upgrade = false;
  };

  void pass(Part part);
  void note_request(Head head);
  void follow_reply(std::string_view& bytes);
  bool take_reply(std::string_view& bytes);
  void lose_track();

  FilterChain& filters_;
  std::size_t sent_;

  std::optional<Parser> request_;
  /// Whether the latest request's head has yet to pass the filters.
  bool in_head_ = false;
  Head last_head_;
  PartWriter writer_;
  std::string passed_;

  std::deque<Asked> unanswered_;
  std::optional<Parser> reply_;
  /// Of a reply that states its length. Such a body is only counted, and the parser never sees it.
  std::uint64_t body_left_ = 0;
  /// A reply that cannot be followed still goes on, but nothing after it counts as an upgrade.
  bool follows_replies_ = true;
  bool is_upgraded_ = false;
};

}  // namespace mayfly::agent::gateway
