#include "agent/net/dial.h"

#include <cstring>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/error.h"

namespace mayfly::agent {
namespace {

constexpr std::chrono::seconds kDialLimit{10};

Task<> connect_socket(asio::ip::tcp::socket& socket, asio::ip::tcp::endpoint peer,
                      boost::system::error_code& error) {
  auto token = asio::redirect_error(asio::use_awaitable, error);
  co_await socket.async_connect(peer, token);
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
  const asio::ip::tcp::endpoint peer(asio::ip::make_address(address.text()), port);
  // Asio's own sockets would be inherited by child processes.
  const int made =
      ::socket(peer.protocol().family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  asio::ip::tcp::socket socket(loop(), peer.protocol(),
                               base::check(made, "cannot connect to {}", whom));
  socket.set_option(asio::ip::tcp::no_delay(true));
  socket.set_option(asio::socket_base::keep_alive(true));
  boost::system::error_code error;
  const bool in_time = co_await within(kDialLimit, connect_socket(socket, peer, error));
  if (error == asio::error::operation_aborted && in_time) {
    throw boost::system::system_error(error);
  }
  if (error) {
    base::fail(base::ErrorKind::kSystem, "cannot connect to {}: {}", whom,
               base::describe_errno(in_time ? error.value() : ETIMEDOUT));
  }
  co_return base::Fd(socket.release());
}

}  // namespace mayfly::agent
