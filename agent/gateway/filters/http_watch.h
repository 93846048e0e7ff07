// Checks every request on an HTTP/1 connection, and follows the replies to know whose turn it is.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "agent/gateway/filters/message.h"
#include "agent/gateway/filters/refusal.h"
#include "agent/gateway/filters/watch.h"

namespace mayfly::agent::traffic {

/// May change or refuse a request that has passed the checks.
using AmendHead = std::function<void(Head& head)>;

class HttpWatch final : public Watch {
 public:
  /// Further requests wait until some of these have been answered.
  static constexpr std::size_t kMaxUnanswered = 256;

  /// `amend` may be empty. The server already has the first `sent` bytes of the request line.
  HttpWatch(CheckHost check, AmendHead amend, std::size_t sent)
      : check_(std::move(check)), amend_(std::move(amend)), sent_(sent) {}

  std::string_view from_guest(std::string_view& bytes) override;
  void from_server(std::string_view bytes) override;
  bool waits_for_server() const override;
  bool may_answer() const override;

 private:
  struct Asked {
    bool is_head = false;
    bool is_upgrade = false;
  };

  void pass_head(Head& head);
  void pass_body(std::string_view body);
  void follow_reply(std::string_view& bytes);
  void lose_track();

  CheckHost check_;
  AmendHead amend_;
  std::size_t sent_;

  std::optional<MessageParser> request_;
  bool in_head_ = false;
  bool is_chunked_ = false;
  std::string passed_;

  std::deque<Asked> unanswered_;
  std::optional<MessageParser> reply_;
  /// A reply that cannot be followed still goes on, but nothing after it counts as an upgrade.
  bool follows_replies_ = true;
  bool is_upgraded_ = false;
};

}  // namespace mayfly::agent::traffic
