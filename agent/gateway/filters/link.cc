#include "agent/gateway/filters/link.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

namespace mayfly::agent::traffic {

Link::Link(base::Fd socket) : descriptor_(socket.get()), socket_(std::move(socket)) {
  socket_.set_reset_on_close(true);
  socket_.send_without_delay();
}

Task<std::string> Link::secure(TlsSession session, std::string_view first) {
  tls_.emplace(socket_, std::move(session));
  co_await tls_->shake_hands(first);
  co_return tls_->failure();
}

Task<> Link::end(bool cut_short) {
  if (tls_ && !cut_short) {
    co_await tls_->end();
  }
  socket_.shut_down(SHUT_WR);
}

Task<> Link::until_delivered() {
  // No event says that the queue has emptied.
  int queued = 0;
  while (!is_broken() && ::ioctl(descriptor_, SIOCOUTQ, &queued) == 0 && queued > 0) {
    co_await sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace mayfly::agent::traffic
