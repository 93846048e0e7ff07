// Gives every request on an HTTP/1 connection to the filters, and follows the replies that the
// guest gets, to know whose turn it is.
#pragma once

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

 private:
  struct Asked {
    bool is_head = false;
    bool is_upgrade = false;
  };

  void pass(Part part);
  void note_request(Head head);
  void follow_reply(std::string_view& bytes);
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
  /// A reply that cannot be followed still goes on, but nothing after it counts as an upgrade.
  bool follows_replies_ = true;
  bool is_upgraded_ = false;
};

}  // namespace mayfly::agent::gateway
