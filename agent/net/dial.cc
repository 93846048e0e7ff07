#include "agent/net/dial.h"

#include <ares.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "agent/net/stream.h"
#include "base/error.h"

namespace mayfly::agent {
namespace {

constexpr std::chrono::seconds kDialLimit{10};

Task<> connect_socket(asio::ip::tcp::socket& socket, asio::ip::tcp::endpoint peer,
                      boost::system::error_code& error) {
  auto token = asio::redirect_error(asio::use_awaitable, error);
  co_await socket.async_connect(peer, token);
}

/// Each has a channel of its own, so it has a fresh source port, sees today's resolv.conf, and is
/// cancelled by being destroyed.
class NameQuery {
 public:
  static constexpr std::size_t kMaxAddresses = 32;

  NameQuery(const std::string& name, const std::string& server)
      : name_(name),
        sockets_(base::check(::epoll_create1(EPOLL_CLOEXEC), "cannot look up {}", name)) {
    std::string file_then_dns = "fb";
    ares_options options{};
    options.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES;
    options.timeout = 1000;
    options.tries = 3;
    options.lookups = file_then_dns.data();
    options.sock_state_cb = watch;
    options.sock_state_cb_data = this;
    ares_channel channel = nullptr;
    // Older releases ignore NOSEARCH here, so the list of domains is also made empty.
    require(::ares_init_options(&channel, &options,
                                ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
                                    ARES_OPT_DOMAINS | ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB));
    channel_.reset(channel);
    if (!server.empty()) {
      require(::ares_set_servers_ports_csv(channel, server.c_str()));
    }
    const ares_addrinfo_hints hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    ::ares_getaddrinfo(channel, name.c_str(), nullptr, &hints, finish, this);
  }

  Task<> run() {
    while (!status_) {
      timeval longest{.tv_sec = 1};
      timeval room{};
      const timeval* wait = ::ares_timeout(channel_.get(), &longest, &room);
      const auto pause =
          std::chrono::seconds(wait->tv_sec) + std::chrono::microseconds(wait->tv_usec);
      co_await within(pause, until_readable(sockets_));
      process();
    }
  }

  std::vector<Address> result() {
    // This hands over the addresses of one family if the other's answer has not come.
    const bool is_late = !status_;
    channel_.reset();
    if (addresses_.empty()) {
      require(is_late ? ARES_ETIMEOUT : status_ == ARES_SUCCESS ? ARES_ENODATA : *status_);
    }
    return addresses_;
  }

 private:
  static void watch(void* self, ares_socket_t socket, int readable, int writable) {
    const int sockets = static_cast<NameQuery*>(self)->sockets_.get();
    epoll_event event{.events = (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U),
                      .data = {.fd = socket}};
    ::epoll_ctl(sockets, EPOLL_CTL_DEL, socket, nullptr);
    if (event.events != 0) {
      ::epoll_ctl(sockets, EPOLL_CTL_ADD, socket, &event);
    }
  }

  static void finish(void* self, int status, int /*timeouts*/, ares_addrinfo* found) {
    NameQuery& query = *static_cast<NameQuery*>(self);
    query.status_ = status;
    if (found == nullptr) {
      return;
    }
    auto& addresses = query.addresses_;
    for (auto* node = found->nodes; node && addresses.size() < kMaxAddresses;
         node = node->ai_next) {
      const auto address = address_in(node->ai_addr);
      if (address && std::ranges::find(addresses, *address) == addresses.end()) {
        addresses.push_back(*address);
      }
    }
    ::ares_freeaddrinfo(found);
  }

  /// With no socket ready, c-ares still sees to its timeouts.
  void process() {
    epoll_event event{};
    ::epoll_wait(sockets_.get(), &event, 1, 0);
    ::ares_process_fd(channel_.get(),
                      (event.events & ~EPOLLOUT) != 0 ? event.data.fd : ARES_SOCKET_BAD,
                      (event.events & EPOLLOUT) != 0 ? event.data.fd : ARES_SOCKET_BAD);
  }

  void require(int status) const {
    if (status == ARES_ENOTFOUND || status == ARES_ENODATA) {
      base::fail(base::ErrorKind::kNotFound,
                 "cannot look up {}: the host's DNS has no address for it", name_);
    }
    if (status != ARES_SUCCESS) {
      base::fail(base::ErrorKind::kSystem, "cannot look up {}: {}", name_, ::ares_strerror(status));
    }
  }

  std::string name_;
  base::Fd sockets_;
  std::optional<int> status_;
  std::vector<Address> addresses_;
  /// Last, because destroying it calls back.
  std::unique_ptr<ares_channeldata, void (*)(ares_channel)> channel_{nullptr, ::ares_destroy};
};

}  // namespace

std::optional<Address> address_in(const sockaddr* socket_address) {
  if (socket_address != nullptr && socket_address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(socket_address);
    return Address::from_v4(ntohl(v4->sin_addr.s_addr));
  }
  if (socket_address != nullptr && socket_address->sa_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(socket_address);
    Address address;
    std::memcpy(address.bytes.data(), &v6->sin6_addr, address.bytes.size());
    return address;
  }
  return std::nullopt;
}

Task<base::Fd> dial_address(Address address, std::uint16_t port, std::string whom) {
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

Task<std::vector<Address>> resolve_host(std::string host, std::string server,
                                        Clock::duration limit) {
  if (const auto address = Address::parse(host)) {
    co_return std::vector<Address>(1, *address);
  }
  NameQuery query(host, server);
  co_await within(limit, query.run());
  co_return query.result();
}

}  // namespace mayfly::agent
