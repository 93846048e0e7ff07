#include "agent/net/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {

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

TlsStream::TlsStream(Stream& socket, TlsSession session)
    : socket_(socket), session_(std::move(session)), plain_(SSL3_RT_MAX_PLAIN_LENGTH, '\0') {}

/// All connections share the thread's queue of errors, by which OpenSSL judges a result.
template <typename Call>
int TlsStream::try_to(Call call) {
  ::ERR_clear_error();
  const int outcome = ::SSL_get_error(session_.get(), call(session_.get()));
  if (outcome == SSL_ERROR_SSL || outcome == SSL_ERROR_SYSCALL) {
    const long verdict = ::SSL_get_verify_result(session_.get());
    failure_ = verdict == X509_V_OK ? last_tls_error() : ::X509_verify_cert_error_string(verdict);
  }
  return outcome;
}

void TlsStream::feed(std::string_view bytes) {
  ::BIO_write(::SSL_get_rbio(session_.get()), bytes.data(), static_cast<int>(bytes.size()));
}

/// Sends what OpenSSL has written. False if the peer no longer reads.
Task<bool> TlsStream::send() {
  BIO* const outgoing = ::SSL_get_wbio(session_.get());
  while (sending_ && ::BIO_ctrl_pending(outgoing) > 0) {
    co_await sent_.wait();
  }
  std::string bytes(::BIO_ctrl_pending(outgoing), '\0');
  if (bytes.empty()) {
    co_return true;
  }
  ::BIO_read(outgoing, bytes.data(), static_cast<int>(bytes.size()));
  sending_ = true;
  const base::ScopeExit let_other_send([this] {
    sending_ = false;
    sent_.notify();
  });
  co_return co_await socket_.write(bytes);
}

Task<bool> TlsStream::shake_hands(std::string_view first) {
  std::string_view bytes = first;
  do {
    feed(bytes);
    const int outcome = try_to(::SSL_do_handshake);
    co_await send();
    if (outcome == SSL_ERROR_NONE) {
      co_return true;
    }
    if (outcome != SSL_ERROR_WANT_READ) {
      break;
    }
    bytes = co_await socket_.read();
  } while (!bytes.empty());
  if (failure_.empty()) {
    failure_ = "it closed the connection";
  }
  co_return false;
}

Task<std::string_view> TlsStream::read() {
  std::size_t count = 0;
  const auto decrypt = [&](SSL* ssl) {
    return ::SSL_read_ex(ssl, plain_.data(), plain_.size(), &count);
  };
  while (try_to(decrypt) == SSL_ERROR_WANT_READ) {
    co_await send();
    const std::string_view bytes = co_await socket_.read();
    if (bytes.empty()) {
      break;
    }
    feed(bytes);
  }
  co_return std::string_view(plain_.data(), count);
}

Task<bool> TlsStream::write(std::string_view bytes) {
  std::size_t count = 0;
  const auto encrypt = [&](SSL* ssl) {
    return ::SSL_write_ex(ssl, bytes.data(), bytes.size(), &count);
  };
  if (try_to(encrypt) != SSL_ERROR_NONE) {
    co_return false;
  }
  co_return co_await send();
}

Task<bool> TlsStream::end() {
  if (try_to([](SSL* ssl) { return static_cast<int>(::SSL_shutdown(ssl) >= 0); }) !=
      SSL_ERROR_NONE) {
    co_return false;
  }
  co_return co_await send();
}

bool TlsStream::was_closed() const {
  return (::SSL_get_shutdown(session_.get()) & SSL_RECEIVED_SHUTDOWN) != 0;
}

}  // namespace mayfly::agent
