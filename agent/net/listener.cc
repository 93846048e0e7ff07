#include "agent/net/listener.h"

#include <netinet/tcp.h>

#include <charconv>
#include <set>
#include <thread>

#include <boost/asio/ip/tcp.hpp>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "agent/async/log.h"
#include "agent/async/worker.h"
#include "agent/net/address.h"
#include "base/error.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;
using Endpoint = asio::ip::tcp::endpoint;

/// Says in plain words what OpenSSL would call "system lib".
void require_readable(const std::filesystem::path& file, std::string_view setting) {
  const base::Fd opened(::open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!opened) {
    base::fail_errno("cannot open the {} {}", setting, file.string());
  }
}

/// Signing takes milliseconds, and any number of clients may connect at once.
Worker& handshake_worker() {
  static Worker worker(std::max(2U, std::thread::hardware_concurrency() / 2));
  return worker;
}

/// `bytes` is what the client has sent so far.
Task<bool> shake_hands(Stream& client, const TlsContext& context, std::string_view bytes) {
  TlsEngine engine(make_tls_session(context));
  bool needs_more = true;
  const auto advance = [&] { needs_more = engine.continue_handshake(bytes); };
  while (needs_more) {
    co_await handshake_worker().run(advance);
    const std::string records = engine.take_output();
    co_await client.write(records);
    if (needs_more) {
      bytes = co_await client.read();
    }
  }
  if (!engine.failure().empty()) {
    co_return false;
  }
  client = Stream(client.release(), std::move(engine));
  co_return true;
}

Task<bool> accept_handshake(Stream& client, const TlsContext& context) {
  const std::string_view bytes = co_await client.read();
  if (bytes.starts_with(SSL3_RT_HANDSHAKE)) {
    co_return co_await shake_hands(client, context, bytes);
  }
  if (!bytes.empty()) {
    constexpr std::string_view kBody =
        R"({"error":"this port speaks TLS. Use https://","code":"invalid_request"})";
    const std::string refusal = fmt::format(
        "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n"
        "Content-Length: {}\r\n\r\n{}",
        kBody.size(), kBody);
    co_await client.write(refusal);
  }
  co_return false;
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
    base::fail(ErrorKind::kInvalid,
               "listen must be an IP address and a port, such as 127.0.0.1:7070, not \"{}\"",
               base::printable(text));
  }
  return {address, port};
}

std::string authority_of(const Endpoint& bound) {
  const auto address = bound.address();
  const std::string loopback = address.is_v6() ? "::1" : "127.0.0.1";
  return Destination{address.is_unspecified() ? loopback : address.to_string(), bound.port()}
      .text();
}

void turn_on(const base::Fd& socket, int level, int option) {
  const int on = 1;
  base::check(::setsockopt(socket.get(), level, option, &on, sizeof(on)), "cannot set up a socket");
}

/// Of all listeners, since someone who looks at a preview is using the agent too.
struct Activity {
  std::multiset<std::uint16_t> ports;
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

TlsServer::TlsServer(const std::filesystem::path& certificate, const std::filesystem::path& key,
                     Clock::duration handshake_limit)
    : context_(make_tls_context(TlsRole::kServer)), handshake_limit_(handshake_limit) {
  SSL_CTX* const context = context_.get();
  require_readable(certificate, "tls-certificate");
  require_readable(key, "tls-key");
  ::ERR_clear_error();
  // In this order a mismatch shows only in the last check.
  if (::SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1) {
    base::fail(ErrorKind::kInvalid,
               "the tls-key {} must be a private key in PEM, with no passphrase ({})", key.string(),
               last_tls_error());
  }
  if (::SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1) {
    base::fail(ErrorKind::kInvalid, "the tls-certificate {} must be a usable chain in PEM ({})",
               certificate.string(), last_tls_error());
  }
  if (::SSL_CTX_check_private_key(context) != 1) {
    base::fail(ErrorKind::kInvalid, "the tls-key {} does not belong to the first certificate in {}",
               key.string(), certificate.string());
  }
}

Task<> TlsServer::serve(Stream client, const Service& service) const {
  bool is_secure = false;
  const bool in_time =
      co_await within(handshake_limit_, into(is_secure, accept_handshake(client, context_)));
  if (is_secure) {
    co_await service(std::move(client));
  } else if (in_time) {
    co_await client.linger(handshake_limit_);
  }
}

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
  activity().ports.insert(port_);
}

Listener::~Listener() { activity().ports.extract(port_); }

bool Listener::is_any_at(std::uint16_t port) { return activity().ports.contains(port); }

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
      co_await sleep_for(std::chrono::seconds(1));
    }
  }
}

}  // namespace mayfly::agent
