#include "agent/net/listener.h"

#include <netinet/tcp.h>

#include <charconv>
#include <set>

#include <boost/asio/ip/tcp.hpp>

#include "agent/async/log.h"
#include "agent/net/address.h"
#include "base/error.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using Endpoint = asio::ip::tcp::endpoint;

std::multiset<std::uint16_t>& listening_ports() {
  static std::multiset<std::uint16_t> ports;
  return ports;
}

Endpoint parse_address(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  std::string host = base::fold(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  boost::system::error_code bad_host;
  const auto address = asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host, bad_host);
  std::uint16_t port = 0;
  const auto [end, bad_port] = std::from_chars(text.begin() + (colon + 1), text.end(), port);
  if (bad_host || bad_port != std::errc() || end != text.end()) {
    base::fail(base::ErrorKind::kInvalid,
               "listen must be an IP address and a port, such as 127.0.0.1:7070, not \"{}\"",
               base::printable(text));
  }
  return {address, port};
}

std::string authority_of(const Endpoint& bound) {
  const auto address = bound.address();
  const std::string loopback = address.is_v6() ? "::1" : "127.0.0.1";
  return gateway::Destination{address.is_unspecified() ? loopback : address.to_string(),
                              bound.port()}
      .text();
}

void turn_on(const base::Fd& socket, int level, int option) {
  const int on = 1;
  base::check(::setsockopt(socket.get(), level, option, &on, sizeof(on)), "cannot set up a socket");
}

/// Of all listeners, since someone who looks at a preview is using the agent too.
struct Activity {
  std::size_t connections = 0;
  Signal changed;
};

Activity& activity() {
  static Activity all;
  return all;
}

Task<> counted(Task<> connection) {
  ++activity().connections;
  activity().changed.notify();
  const base::ScopeExit leave([] {
    --activity().connections;
    activity().changed.notify();
  });
  co_await std::move(connection);
}

Task<> until_idle(std::optional<Clock::duration> timeout) {
  if (!timeout) {
    co_await until_cancelled();
  }
  for (bool busy = true; busy;) {
    const Clock::duration limit = activity().connections == 0 ? *timeout : Clock::duration::max();
    busy = co_await within(limit, activity().changed.wait());
  }
}

}  // namespace

void note_activity() { activity().changed.notify(); }

Task<> until_activity() { return activity().changed.wait(); }

Listener::Listener(const std::string& address, std::optional<TlsServer> tls)
    : tls_(std::move(tls)) {
  Endpoint endpoint = parse_address(address);
  socket_ = base::Fd(base::check(
      ::socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
      "cannot listen on {}", address));
  turn_on(socket_, SOL_SOCKET, SO_REUSEADDR);
  // Accepted sockets inherit these.
  turn_on(socket_, SOL_SOCKET, SO_KEEPALIVE);
  turn_on(socket_, IPPROTO_TCP, TCP_NODELAY);
  auto size = static_cast<socklen_t>(endpoint.size());
  if (::bind(socket_.get(), endpoint.data(), size) < 0 || ::listen(socket_.get(), SOMAXCONN) < 0 ||
      ::getsockname(socket_.get(), endpoint.data(), &size) < 0) {
    base::fail_errno("cannot listen on {}", address);
  }
  url_ = (tls_ ? "https://" : "http://") + authority_of(endpoint);
  exposed_ = !tls_ && !endpoint.address().is_loopback();
  port_ = endpoint.port();
  listening_ports().insert(port_);
}

Listener::~Listener() { listening_ports().extract(port_); }

bool Listener::is_any_at(std::uint16_t port) { return listening_ports().contains(port); }

Task<> Listener::serve(Service service, std::optional<Clock::duration> idle_timeout) {
  co_await connections_.during(first_of(accept(service), until_idle(idle_timeout)));
}

Task<> Listener::accept(const Service& service) {
  // The socket closes with this task, so a late client is refused instead of left waiting.
  const base::Fd socket = std::move(socket_);
  while (true) {
    while (connections_.size() >= kMaxConnections) {
      co_await connections_.changed();
    }
    co_await until_readable(socket);
    if (base::Fd accepted(::accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC)); accepted) {
      Stream client(std::move(accepted));
      connections_.start(
          counted(tls_ ? tls_->serve(std::move(client), service) : service(std::move(client))));
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      log_warning("cannot accept a connection: " + base::describe_errno(errno));
      co_await sleep_for(1s);
    }
  }
}

}  // namespace mayfly::agent
