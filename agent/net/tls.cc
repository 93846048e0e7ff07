#include "agent/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "agent/net/address.h"
#include "base/error.h"

namespace mayfly::agent {
namespace {

constexpr std::string_view kClosedInHandshake = "it closed the connection";

}  // namespace

std::string last_tls_error() {
  const char* reason = ::ERR_reason_error_string(::ERR_peek_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "unknown reason";
}

TlsContext make_tls_context(TlsRole role) {
  const SSL_METHOD* method =
      role == TlsRole::kServer ? ::TLS_server_method() : ::TLS_client_method();
  TlsContext context(::SSL_CTX_new(method), ::SSL_CTX_free);
  if (!context) {
    base::fail(base::ErrorKind::kSystem, "cannot set up TLS: {}", last_tls_error());
  }
  // The host's own OpenSSL settings may ask for more.
  if (SSL_CTX_get_min_proto_version(context.get()) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  }
  ::SSL_CTX_set_cipher_list(context.get(), "ECDHE+AESGCM:ECDHE+CHACHA20");
  ::SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  // By default OpenSSL asks for a passphrase on the terminal.
  ::SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  return context;
}

TlsSession make_tls_session(const TlsContext& context) {
  TlsSession session(::SSL_new(context.get()), ::SSL_free);
  SSL* const ssl = session.get();
  if (ssl != nullptr) {
    ::SSL_set_bio(ssl, ::BIO_new(::BIO_s_mem()), ::BIO_new(::BIO_s_mem()));
  }
  if (ssl == nullptr || ::SSL_get_rbio(ssl) == nullptr || ::SSL_get_wbio(ssl) == nullptr) {
    base::fail(base::ErrorKind::kSystem, "cannot set up TLS for a connection: {}",
               last_tls_error());
  }
  if (::SSL_is_server(ssl) != 0) {
    ::SSL_set_accept_state(ssl);
  } else {
    ::SSL_set_connect_state(ssl);
  }
  return session;
}

TlsSession make_tls_session(const TlsContext& context, const std::string& host) {
  TlsSession session = make_tls_session(context);
  // The server name extension must not hold an address.
  if (::SSL_set1_host(session.get(), host.c_str()) != 1 ||
      (!Address::parse(host) && SSL_set_tlsext_host_name(session.get(), host.c_str()) != 1)) {
    base::fail(base::ErrorKind::kSystem, "cannot set up TLS: {}", last_tls_error());
  }
  return session;
}

template <typename Call>
int TlsEngine::attempt(Call call) {
  SSL* const ssl = session_.get();
  // OpenSSL judges a result by the thread's queue of errors, which all connections share.
  ::ERR_clear_error();
  const int outcome = ::SSL_get_error(ssl, call(ssl));
  if (outcome == SSL_ERROR_SSL || outcome == SSL_ERROR_SYSCALL) {
    const long verdict = ::SSL_get_verify_result(ssl);
    const bool is_untrusted = verdict != X509_V_OK && ::SSL_get_verify_mode(ssl) != SSL_VERIFY_NONE;
    failure_ = is_untrusted ? ::X509_verify_cert_error_string(verdict) : last_tls_error();
  }
  return outcome;
}

void TlsEngine::feed(std::string_view received) {
  ::BIO_write(::SSL_get_rbio(session_.get()), received.data(), static_cast<int>(received.size()));
}

bool TlsEngine::has_output() const {
  return ::BIO_ctrl_pending(::SSL_get_wbio(session_.get())) > 0;
}

std::string TlsEngine::take_output() {
  BIO* const output = ::SSL_get_wbio(session_.get());
  std::string records(::BIO_ctrl_pending(output), '\0');
  ::BIO_read(output, records.data(), static_cast<int>(records.size()));
  return records;
}

bool TlsEngine::start_handshake() {
  const int outcome = attempt(::SSL_do_handshake);
  if (outcome == SSL_ERROR_ZERO_RETURN) {
    failure_ = kClosedInHandshake;
  }
  return outcome == SSL_ERROR_WANT_READ;
}

bool TlsEngine::continue_handshake(std::string_view received) {
  if (received.empty()) {
    failure_ = kClosedInHandshake;
    return false;
  }
  feed(received);
  return start_handshake();
}

std::optional<std::string_view> TlsEngine::decrypt(std::span<char> buffer) {
  std::size_t count = 0;
  const int outcome =
      attempt([&](SSL* ssl) { return ::SSL_read_ex(ssl, buffer.data(), buffer.size(), &count); });
  if (outcome == SSL_ERROR_WANT_READ) {
    return std::nullopt;
  }
  return std::string_view(buffer.data(), count);
}

bool TlsEngine::encrypt(std::string_view bytes) {
  std::size_t count = 0;
  const auto write = [&](SSL* ssl) {
    return ::SSL_write_ex(ssl, bytes.data(), bytes.size(), &count);
  };
  return attempt(write) == SSL_ERROR_NONE;
}

bool TlsEngine::send_close_notify() {
  return attempt([](SSL* ssl) { return ::SSL_shutdown(ssl) >= 0 ? 1 : 0; }) == SSL_ERROR_NONE;
}

bool TlsEngine::peer_has_closed() const {
  return (::SSL_get_shutdown(session_.get()) & SSL_RECEIVED_SHUTDOWN) != 0;
}

}  // namespace mayfly::agent
