// The guest's side of a connection: what it says once that has been inspected, and how it is
// refused.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agent/async/failure.h"
#include "agent/gateway/filters/inspector.h"
#include "agent/gateway/filters/link.h"

namespace mayfly::agent::traffic {

class GuestSide {
 public:
  GuestSide(base::Fd socket, CheckHost check);

  Link& link() { return link_; }
  Protocol protocol() const { return inspector_->protocol(); }

  /// Waits until read() has something to give or to throw. Cancelling it loses nothing.
  Task<> until_ready();
  bool is_ready() const { return !passed_.empty() || has_ended_ || refusal_; }
  void throw_if_refused() const { rethrow(refusal_); }

  /// Bytes that may go to the server, valid until the next read; none at the end of the stream.
  Task<std::string_view> read();

  /// Passes on the server's bytes, or with none, notes their end. False if the guest has gone.
  Task<bool> write(std::string_view bytes);

  /// Answers the hello that is ready, and from then on inspects what is inside TLS. Returns why the
  /// handshake failed, or nothing.
  Task<std::string> terminate_tls(TlsSession session, CheckHost check, AmendHead amend);

  /// In the guest's protocol if it can be, and otherwise by the reset that follows.
  Task<> tell(base::Error why);

 private:
  Task<> take_leave(std::string_view stderr_tail);

  Link link_;
  std::optional<Inspector> inspector_;
  std::string_view unread_;
  std::string_view passed_;
  bool has_ended_ = false;
  Failure refusal_;
  bool is_writing_ = false;
  Signal server_spoke_;
};

}  // namespace mayfly::agent::traffic
