#include "agent/net/http_client.h"

#include <algorithm>

#include <openssl/ssl.h>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

constexpr std::chrono::seconds kConnectLimit{10};

Task<> ask_without_limit(HttpClient& client, const ServerUrl& url, const HttpRequest& request,
                         HttpReply& reply) {
  const auto exchange = co_await client.open(url, request);
  reply.body = co_await exchange->read_all();
  reply.status = exchange->status();
}

}  // namespace

/// Never ends by itself, so that it can run beside receive_head(): a server may answer before it
/// has read the whole request.
Task<> HttpClient::Exchange::send(const HttpRequest& request) {
  const std::string whole = fmt::format(
      "{} {} HTTP/1.1\r\nHost: {}\r\n{}Content-Length: {}\r\n{}\r\n{}", request.method,
      request.target, url_.authority(), request.is_repeatable ? "" : "Connection: close\r\n",
      request.body.size(), request.fields, request.body);
  const bool is_sent = co_await stream_.write(whole);
  may_reuse_ = is_sent && request.is_repeatable;
  co_await until_cancelled();
}

Task<> HttpClient::Exchange::receive_head() {
  while (!parser_.has_head()) {
    co_await receive();
  }
}

Task<> HttpClient::Exchange::receive() {
  const std::string_view bytes = co_await stream_.read();
  try {
    bytes.empty() ? parser_.finish() : parser_.feed(bytes);
    if (bytes.empty() && !parser_.is_done()) {
      base::fail(ErrorKind::kBusy, "it closed the connection");
    }
  } catch (const base::Error& error) {
    base::fail(ErrorKind::kBusy, "{} gave no whole reply: {}", url_.text(), error.what());
  }
}

Task<std::string> HttpClient::Exchange::read() {
  std::string piece = parser_.take_body();
  while (piece.empty() && !parser_.is_done()) {
    co_await receive();
    piece = parser_.take_body();
  }
  // After an interim reply, or bytes that nobody asked for, the next reply would be the wrong one.
  if (parser_.is_done() && std::exchange(may_reuse_, false) && parser_.head().keep_alive &&
      status() >= 200 && parser_.surplus().empty()) {
    client_.idle_.push_front({url_, std::move(stream_), Clock::now()});
    if (client_.idle_.size() > kMaxIdleConnections) {
      client_.idle_.pop_back();
    }
  }
  co_return piece;
}

Task<std::string> HttpClient::Exchange::read_all() {
  std::string body;
  do {
    const std::string piece = co_await read();
    if (body.size() + piece.size() > kMaxReply) {
      base::fail(ErrorKind::kBusy, "{} sent a reply of over {} bytes", url_.text(), kMaxReply);
    }
    body += piece;
  } while (!parser_.is_done());
  co_return body;
}

HttpClient::HttpClient(const Dialer& dialer, const std::filesystem::path& trusted,
                       const std::filesystem::path& certificate)
    : dialer_(dialer), context_(make_tls_context(TlsRole::kClient)) {
  SSL_CTX* const context = context_.get();
  ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  if ((trusted.empty() ? ::SSL_CTX_set_default_verify_paths(context)
                       : ::SSL_CTX_load_verify_file(context, trusted.c_str())) != 1) {
    base::fail(ErrorKind::kInvalid,
               "fleet-ca-file must be a readable file of certificates in PEM ({})",
               last_tls_error());
  }
  if (!certificate.empty() &&
      (::SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1 ||
       ::SSL_CTX_use_PrivateKey_file(context, certificate.c_str(), SSL_FILETYPE_PEM) != 1)) {
    base::fail(
        ErrorKind::kInvalid,
        "etcd-certificate must hold a certificate and its key in PEM, with no passphrase ({})",
        last_tls_error());
  }
}

Task<HttpReply> HttpClient::ask(const ServerUrl& url, const HttpRequest& request,
                                Clock::duration limit) {
  HttpReply reply;
  const bool in_time = co_await within(limit, ask_without_limit(*this, url, request, reply));
  if (!in_time) {
    base::fail(ErrorKind::kBusy, "{} did not answer in time", url.text());
  }
  co_return reply;
}

Task<std::unique_ptr<HttpClient::Exchange>> HttpClient::open(const ServerUrl& url,
                                                             const HttpRequest& request) {
  std::unique_ptr<Exchange> exchange = co_await try_idle(url, request);
  if (!exchange) {
    Stream stream = co_await dial(url);
    exchange.reset(new Exchange(*this, url, std::move(stream)));
    co_await first_of(exchange->send(request), exchange->receive_head());
  }
  co_return exchange;
}

/// Returns nothing if the request needs a new connection.
Task<std::unique_ptr<HttpClient::Exchange>> HttpClient::try_idle(const ServerUrl& url,
                                                                 const HttpRequest& request) {
  std::optional<Stream> stream = request.is_repeatable ? take_idle(url) : std::nullopt;
  if (!stream) {
    co_return nullptr;
  }
  std::unique_ptr<Exchange> exchange(new Exchange(*this, url, std::move(*stream)));
  bool has_answered = false;
  // Whatever broke or silenced this connection has probably done the same to the server's others.
  const base::ScopeExit drop_others([&] {
    if (!has_answered) {
      idle_.remove_if([&](const IdleConnection& idle) { return idle.url == url; });
    }
  });
  try {
    co_await first_of(exchange->send(request), exchange->receive_head());
  } catch (const base::Error&) {
    // With no reply at all, the server may have closed the connection as the request left.
    if (exchange->parser_.has_begun()) {
      throw;
    }
    co_return nullptr;
  }
  has_answered = exchange->parser_.has_head();
  co_return exchange;
}

std::optional<Stream> HttpClient::take_idle(const ServerUrl& url) {
  const Clock::time_point now = Clock::now();
  idle_.remove_if([&](const IdleConnection& idle) { return now - idle.since > kMaxIdleTime; });
  while (true) {
    const auto idle = std::ranges::find(idle_, url, &IdleConnection::url);
    if (idle == idle_.end()) {
      return std::nullopt;
    }
    Stream stream = std::move(idle->stream);
    idle_.erase(idle);
    if (!stream.is_stale()) {
      return stream;
    }
  }
}

Task<Stream> HttpClient::dial(ServerUrl url) {
  std::optional<Stream> stream;
  std::string reason = "it does not answer";
  try {
    co_await within(kConnectLimit, connect(url, stream));
  } catch (const base::Error& error) {
    reason = error.what();
  }
  if (!stream) {
    base::fail(ErrorKind::kBusy, "cannot reach {}: {}", url.text(), reason);
  }
  co_return std::move(*stream);
}

Task<> HttpClient::connect(const ServerUrl& url, std::optional<Stream>& connected) {
  std::vector<std::optional<Address>> addresses;
  const Lookup lookup = co_await dialer_.look_up(url.server);
  for (const ResolvedAddress& found : lookup.found) {
    addresses.emplace_back(found.address);
  }
  if (lookup.by_proxy) {
    addresses.assign(1, std::nullopt);
  }
  base::Fd socket;
  for (std::size_t i = 0; !socket; ++i) {
    try {
      socket = co_await dialer_.connect(url.server, addresses.at(i));
    } catch (const base::Error&) {
      if (i + 1 == addresses.size()) {
        throw;
      }
    }
  }
  Stream stream(std::move(socket));
  if (url.is_https) {
    const TlsSession session = make_tls_session(context_, url.server.host);
    const bool is_secure = co_await stream.start_tls(session);
    if (!is_secure) {
      base::fail(ErrorKind::kSystem, "TLS failed: {}", stream.tls_failure());
    }
  }
  connected.emplace(std::move(stream));
}

}  // namespace mayfly::agent
