#include "agent/net/tls_server.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

/// Says in plain words what OpenSSL would call "system lib".
void require_readable(const std::filesystem::path& file, std::string_view setting) {
  const base::Fd opened(::open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!opened) {
    base::fail_errno("cannot open the {} {}", setting, file.string());
  }
}

std::string plain_refusal() {
  constexpr std::string_view kBody =
      R"({"error":"this port speaks TLS. Use https://","code":"invalid_request"})";
  return fmt::format(
      "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n"
      "Content-Length: {}\r\n\r\n{}",
      kBody.size(), kBody);
}

Task<bool> accept_handshake(Stream& client, const TlsContext& context) {
  const std::string_view bytes = co_await client.read();
  if (bytes.starts_with(SSL3_RT_HANDSHAKE)) {
    co_return co_await client.start_tls(make_tls_session(context), bytes);
  }
  if (!bytes.empty()) {
    const std::string refusal = plain_refusal();
    co_await client.write(refusal);
  }
  co_return false;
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

}  // namespace mayfly::agent
