#include "agent/net/dial.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cstring>

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/error.h"

namespace mayfly::agent {
namespace {

constexpr std::chrono::seconds kDialLimit{10};

int start_connecting(const base::Fd& socket, const gateway::Address& address, std::uint16_t port) {
  if (const auto v4 = address.v4()) {
    const sockaddr_in peer{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(*v4)}};
    return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof(peer));
  }
  sockaddr_in6 peer{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&peer.sin6_addr, address.bytes.data(), address.bytes.size());
  return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof(peer));
}

Task<> until_connected(asio::posix::stream_descriptor& socket) {
  // A failure to connect is read from the socket afterwards.
  boost::system::error_code ignored;
  auto token = asio::redirect_error(asio::use_awaitable, ignored);
  co_await socket.async_wait(asio::posix::stream_descriptor::wait_write, token);
  if (ignored == asio::error::operation_aborted) {
    throw boost::system::system_error(ignored);
  }
}

}  // namespace

std::optional<gateway::Address> address_in(const sockaddr* socket_address) {
  if (socket_address != nullptr && socket_address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(socket_address);
    return gateway::Address::from_v4(ntohl(v4->sin_addr.s_addr));
  }
  if (socket_address != nullptr && socket_address->sa_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(socket_address);
    gateway::Address address;
    std::memcpy(address.bytes.data(), &v6->sin6_addr, address.bytes.size());
    return address;
  }
  return std::nullopt;
}

Task<base::Fd> dial_address(gateway::Address address, std::uint16_t port, std::string whom) {
  base::Fd socket(base::check(
      ::socket(address.v4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
      "cannot connect to {}", whom));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  ::setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
  int error = start_connecting(socket, address, port) < 0 ? errno : 0;
  if (error == EINPROGRESS) {
    asio::posix::stream_descriptor pending(loop(), socket.release());
    const bool in_time = co_await within(kDialLimit, until_connected(pending));
    socket = base::Fd(pending.release());
    error = ETIMEDOUT;
    if (socklen_t size = sizeof(error); in_time) {
      ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
  }
  if (error != 0) {
    base::fail(base::ErrorKind::kSystem, "cannot connect to {}: {}", whom,
               base::describe_errno(error));
  }
  co_return socket;
}

}  // namespace mayfly::agent
