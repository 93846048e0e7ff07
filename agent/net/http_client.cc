#include "agent/net/http_client.h"

#include <openssl/ssl.h>

#include "base/error.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

constexpr std::chrono::seconds kConnectLimit{10};

struct SecureLink {
  SecureLink(base::Fd connected, TlsSession session)
      : socket(std::move(connected)), tls(socket, std::move(session)) {}

  Stream socket;
  TlsStream tls;
};

Task<> decrypt(TlsStream& tls, Stream& plain) {
  for (bool open = true; open;) {
    const std::string_view bytes = co_await tls.read();
    if (bytes.empty()) {
      break;
    }
    open = co_await plain.write(bytes);
  }
}

/// What a server no longer reads is dropped, so that its reply still gets through.
Task<> encrypt(Stream& plain, TlsStream& tls) {
  while (true) {
    const std::string_view bytes = co_await plain.read();
    if (bytes.empty()) {
      break;
    }
    co_await tls.write(bytes);
  }
}

Task<> carry(std::shared_ptr<SecureLink> link, base::Fd ours) {
  Stream plain(std::move(ours));
  co_await first_of(decrypt(link->tls, plain), encrypt(plain, link->tls));
}

/// A server may answer before it has read all of it.
Task<> send_request(HttpExchange& exchange, const HttpRequest& request) {
  co_await exchange.send(request);
  co_await until_cancelled();
}

Task<> receive_reply(HttpExchange& exchange, const ServerUrl& url, HttpReply& reply) {
  for (bool more = true; more;) {
    const std::string piece = co_await exchange.read();
    if (reply.body.size() + piece.size() > HttpClient::kMaxReply) {
      base::fail(ErrorKind::kBusy, "{} sent a reply of over {} bytes", url.text(),
                 HttpClient::kMaxReply);
    }
    reply.body += piece;
    more = !piece.empty();
  }
  reply.status = exchange.status();
}

}  // namespace

Task<> HttpExchange::send(const HttpRequest& request) {
  const std::string whole = fmt::format(
      "{} {} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}",
      request.method, request.target, url_.authority(), request.body.size(), request.fields,
      request.body);
  co_await stream_.write(whole);
}

Task<std::string> HttpExchange::read() {
  std::string piece;
  while (piece.empty() && !parser_.is_done()) {
    const std::string_view bytes = co_await stream_.read();
    try {
      bytes.empty() ? parser_.finish() : parser_.feed(bytes);
      if (bytes.empty() && !parser_.is_done()) {
        base::fail(ErrorKind::kBusy, "it closed the connection");
      }
    } catch (const base::Error& error) {
      base::fail(ErrorKind::kBusy, "{} gave no whole reply: {}", url_.text(), error.what());
    }
    piece = parser_.take_body();
  }
  co_return piece;
}

HttpClient::HttpClient(const Dialer& dialer, TaskGroup& background, const Path& trusted,
                       const Path& certificate)
    : dialer_(dialer), background_(background), context_(make_tls_context(TlsRole::kClient)) {
  SSL_CTX* const context = context_.get();
  ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  ::SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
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

Task<base::Fd> HttpClient::dial(ServerUrl url) {
  base::Fd socket;
  std::string reason = "it does not answer";
  try {
    co_await within(kConnectLimit, dial_unlimited(url, socket));
  } catch (const base::Error& error) {
    reason = error.what();
  }
  if (!socket) {
    base::fail(ErrorKind::kBusy, "cannot reach {}: {}", url.text(), reason);
  }
  co_return socket;
}

Task<> HttpClient::dial_unlimited(const ServerUrl& url, base::Fd& socket) {
  std::vector<std::optional<gateway::Address>> addresses;
  const Lookup lookup = co_await dialer_.look_up(url.server);
  for (const gateway::Found& found : lookup.found) {
    addresses.emplace_back(found.address);
  }
  if (lookup.by_proxy) {
    addresses.assign(1, std::nullopt);
  }
  base::Fd connected;
  for (std::size_t i = 0; !connected; ++i) {
    try {
      connected = co_await dialer_.connect(url.server, addresses.at(i));
    } catch (const base::Error&) {
      if (i + 1 == addresses.size()) {
        throw;
      }
    }
  }
  if (url.is_https) {
    connected = co_await secure(std::move(connected), url);
  }
  socket = std::move(connected);
}

Task<base::Fd> HttpClient::secure(base::Fd socket, const ServerUrl& url) {
  TlsSession session = make_tls_session(context_);
  const std::string& host = url.server.host;
  const bool is_name = !gateway::Address::parse(host);
  if (::SSL_set1_host(session.get(), host.c_str()) != 1 ||
      (is_name && SSL_set_tlsext_host_name(session.get(), host.c_str()) != 1)) {
    base::fail(ErrorKind::kSystem, "cannot set up TLS: {}", last_tls_error());
  }
  const auto link = std::make_shared<SecureLink>(std::move(socket), std::move(session));
  const bool is_secure = co_await link->tls.shake_hands("");
  if (!is_secure) {
    base::fail(ErrorKind::kSystem, "TLS failed: {}", link->tls.failure());
  }
  auto ends = base::make_socket_pair();
  background_.start(carry(link, std::move(ends.first)));
  co_return std::move(ends.second);
}

Task<HttpReply> HttpClient::ask(base::Fd socket, const ServerUrl& url, const HttpRequest& request,
                                Clock::duration limit) {
  HttpReply reply;
  HttpExchange exchange(std::move(socket), url);
  const bool in_time = co_await within(
      limit, first_of(send_request(exchange, request), receive_reply(exchange, url, reply)));
  if (!in_time) {
    base::fail(ErrorKind::kBusy, "{} did not answer in time", url.text());
  }
  co_return reply;
}

}  // namespace mayfly::agent
