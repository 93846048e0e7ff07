#include "agent/gateway/filters/link.h"

namespace mayfly::agent::traffic {

Link::Link(base::Fd socket) : socket_(std::move(socket)) {
  socket_.set_reset_on_close(true);
  socket_.send_without_delay();
}

Task<std::string> Link::secure(TlsSession session, std::string_view first) {
  co_await socket_.start_tls(std::move(session), first);
  co_return socket_.tls_failure();
}

Task<> Link::end(bool cut_short) {
  if (!cut_short) {
    co_await socket_.end_writing();
  }
  socket_.shut_down(SHUT_WR);
}

}  // namespace mayfly::agent::traffic
