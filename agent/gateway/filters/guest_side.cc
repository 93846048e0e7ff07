#include "agent/gateway/filters/guest_side.h"

#include <utility>

namespace mayfly::agent::traffic {
namespace {

constexpr auto kTimeToTakeLeave = std::chrono::seconds(5);

constexpr std::string_view kAccessDeniedAlert{"\x15\x03\x03\x00\x02\x02\x31", 7};

std::string http_refusal(const base::Error& why) {
  const std::string body = fmt::format("mayfly: {}\n", why.what());
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\n"
      "Connection: close\r\n\r\n{}",
      why.kind() == base::ErrorKind::kForbidden ? "403 Forbidden" : "502 Bad Gateway", body.size(),
      body);
}

}  // namespace

GuestSide::GuestSide(base::Fd socket, CheckHost check)
    : link_(std::move(socket)), inspector_(std::in_place, std::move(check)) {}

Task<> GuestSide::until_ready() {
  while (!is_ready()) {
    if (unread_.empty()) {
      unread_ = co_await link_.read();
      has_ended_ = unread_.empty();
    } else if (inspector_->waits_for_server()) {
      co_await server_spoke_.wait();
    } else {
      try {
        passed_ = inspector_->from_guest(unread_);
      } catch (const base::Error& error) {
        refusal_ = error;
      }
    }
  }
}

Task<std::string_view> GuestSide::read() {
  co_await until_ready();
  throw_if_refused();
  co_return std::exchange(passed_, {});
}

Task<bool> GuestSide::write(std::string_view bytes) {
  const bool was_waiting = inspector_->waits_for_server();
  inspector_->from_server(bytes);
  if (was_waiting) {
    server_spoke_.notify();
  }
  if (bytes.empty()) {
    co_return true;
  }
  // It stays set if the write is cancelled, since nothing can follow half a message.
  is_writing_ = true;
  const bool written = co_await link_.write(bytes);
  is_writing_ = false;
  co_return written;
}

Task<std::string> GuestSide::terminate_tls(TlsSession session, CheckHost check, AmendHead amend) {
  std::string first(std::exchange(passed_, {}));
  first += std::exchange(unread_, {});
  inspector_.emplace(std::move(check), std::move(amend));
  co_return co_await link_.secure(std::move(session), first);
}

Task<> GuestSide::tell(base::Error why) {
  if (is_writing_ || !inspector_->may_answer()) {
    co_return;
  }
  const std::string words =
      protocol() == Protocol::kTls ? std::string(kAccessDeniedAlert) : http_refusal(why);
  co_await within(kTimeToTakeLeave, take_leave(words));
  link_.close_gently();
}

Task<> GuestSide::take_leave(std::string_view stderr_tail) {
  co_await link_.write(stderr_tail);
  co_await link_.end();
  // Closing with unread input resets the connection, and the guest may lose the reason with it.
  for (std::string_view bytes = "?"; !bytes.empty();) {
    bytes = co_await link_.read();
  }
}

}  // namespace mayfly::agent::traffic
