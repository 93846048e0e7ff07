#include "rootfs/guest/dial.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>
#include <atomic>

#include "base/error.h"
#include "base/scope_exit.h"
#include "protocol/link.h"
#include "rootfs/guest/chunk.h"

namespace mayfly::rootfs {
namespace {

/// A server whose queue is full drops the attempt, and the kernel tries again.
constexpr timeval kAcceptLimit{.tv_sec = 20};
constexpr int kProbeMilliseconds = 1000;

/// Nothing if the connection is refused.
template <typename Address>
base::Fd try_port(int family, const Address& address, std::uint16_t port) {
  base::Fd socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket && errno != EAFNOSUPPORT) {
    base::fail_errno("cannot make a socket");
  }
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &kAcceptLimit, sizeof(kAcceptLimit));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    base::set_nonblocking(socket);
    return socket;
  }
  if (errno == EINPROGRESS) {
    base::fail(base::ErrorKind::kBusy, "the server on port {} took no connection for {} s", port,
               kAcceptLimit.tv_sec);
  }
  return {};
}

base::Fd connect_to_port(std::uint16_t port) {
  const auto try_ipv4 = [&](const char* address) {
    return try_port(AF_INET, sockaddr_in{AF_INET, htons(port), {::inet_addr(address)}}, port);
  };
  base::Fd socket = try_ipv4("127.0.0.1");
  if (!socket) {
    socket = try_port(AF_INET6, sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback}, port);
  }
  if (!socket) {
    socket = try_ipv4(protocol::kGuestAddress);
  }
  if (!socket) {
    base::fail(base::ErrorKind::kNotFound, "nothing listens on port {}", port);
  }
  return socket;
}

/// One direction. It reads no more until what it has read is written.
struct Flow {
  int from;
  int to;
  std::string unsent;
  bool is_open = true;

  pollfd awaited() const {
    if (!is_open) {
      return {.fd = -1};
    }
    return unsent.empty() ? pollfd{from, POLLIN} : pollfd{to, POLLOUT};
  }

  /// False if `to` takes no more.
  bool advance() {
    if (unsent.empty()) {
      const auto chunk = read_chunk(from);
      if (is_end(chunk)) {
        is_open = false;
        ::shutdown(to, SHUT_WR);
        return true;
      }
      unsent = chunk.value_or("");
    }
    const ssize_t count = ::send(to, unsent.data(), unsent.size(), MSG_NOSIGNAL);
    unsent.erase(0, std::max<ssize_t>(count, 0));
    is_open = count >= 0 || errno == EAGAIN;
    return is_open;
  }
};

/// On vsock, poll() cannot tell a peer that has gone from one that has only stopped sending.
bool has_gone(int agent) { return ::send(agent, "", 0, MSG_NOSIGNAL) < 0 && errno != EAGAIN; }

void join(int agent, int server) {
  Flow in{agent, server};
  Flow out{server, agent};
  while (in.is_open || out.is_open) {
    std::array ready = {in.awaited(), out.awaited()};
    const bool must_probe = out.is_open && ready[0].fd != agent;
    if (::poll(ready.data(), ready.size(), must_probe ? kProbeMilliseconds : -1) == 0 &&
        has_gone(agent)) {
      return;
    }
    // A server that stops reading may still have an answer to give.
    if (ready[0].revents != 0) {
      in.advance();
    }
    if (ready[1].revents != 0 && !out.advance()) {
      return;
    }
  }
}

}  // namespace

void dial(Connection& agent, std::uint16_t port) {
  static std::atomic<int> open_dials = 0;
  const base::ScopeExit count_out([] { --open_dials; });
  if (++open_dials > kMaxDials) {
    base::fail(base::ErrorKind::kBusy, "the sandbox's ports already have {} connections",
               kMaxDials);
  }
  const base::Fd server = connect_to_port(port);
  agent.send(protocol::guest::Done{});
  agent.flush();
  join(agent.fd(), server.get());
}

}  // namespace mayfly::rootfs
