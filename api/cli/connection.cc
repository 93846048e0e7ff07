#include "api/cli/connection.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <openssl/ssl.h>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

constexpr unsigned kConnectLimitSeconds = 10;
constexpr unsigned kHandshakeLimitSeconds = 30;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

void set_timeout(const base::Fd& socket, int option, unsigned seconds) {
  const timeval limit{.tv_sec = seconds};
  ::setsockopt(socket.get(), SOL_SOCKET, option, &limit, sizeof(limit));
}

base::Fd open_socket(const agent::ServerUrl& url, std::string& why_not) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(url.server.port);
  if (const int code = ::getaddrinfo(url.server.host.c_str(), port.c_str(), &hints, &found)) {
    why_not = base::fold(::gai_strerror(code));
    return {};
  }
  const Owned<addrinfo> owner(found, ::freeaddrinfo);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    base::Fd socket(::socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    set_timeout(socket, SO_SNDTIMEO, kConnectLimitSeconds);
    if (::connect(socket.get(), each->ai_addr, each->ai_addrlen) == 0) {
      set_timeout(socket, SO_SNDTIMEO, 0);
      const int on = 1;
      ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      return socket;
    }
    why_not = base::describe_errno(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  return {};
}

agent::TlsContext context_for(const Trust& trust) {
  // A detached thread may still be in OpenSSL when the process ends.
  ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  agent::TlsContext context = agent::make_tls_context(agent::TlsRole::kClient);
  if (trust.certificate) {
    return context;
  }
  ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  if (!trust.ca_file) {
    ::SSL_CTX_set_default_verify_paths(context.get());
    return context;
  }
  base::check(::access(trust.ca_file->c_str(), R_OK), "cannot read MAYFLY_CA_FILE, {}",
              *trust.ca_file);
  if (::SSL_CTX_load_verify_file(context.get(), trust.ca_file->c_str()) != 1) {
    base::fail(ErrorKind::kInvalid, "MAYFLY_CA_FILE, {}, holds no certificate in PEM",
               *trust.ca_file);
  }
  // The file may hold an intermediate, or the server's own certificate.
  ::X509_VERIFY_PARAM_set_flags(::SSL_CTX_get0_param(context.get()), X509_V_FLAG_PARTIAL_CHAIN);
  return context;
}

Owned<X509> read_certificate(const std::string& file) {
  base::check(::access(file.c_str(), R_OK), "cannot read the agent's certificate, {}", file);
  const Owned<BIO> pem(::BIO_new_file(file.c_str(), "r"), ::BIO_free_all);
  Owned<X509> first(pem ? ::PEM_read_bio_X509(pem.get(), nullptr, nullptr, nullptr) : nullptr,
                    ::X509_free);
  if (!first) {
    base::fail(ErrorKind::kInvalid, "{} holds no certificate in PEM", file);
  }
  return first;
}

}  // namespace

bool Connection::open(const agent::ServerUrl& url, const Trust& trust, std::string& why_not) {
  tls_.reset();
  socket_ = open_socket(url, why_not);
  if (socket_ && url.is_https) {
    try {
      start_tls(url.server.host, trust);
    } catch (const base::Error&) {
      // No later request may go to a server that was refused.
      socket_ = {};
      throw;
    }
  }
  return static_cast<bool>(socket_);
}

void Connection::start_tls(const std::string& host, const Trust& trust) {
  const agent::TlsSession session = agent::make_tls_session(context_for(trust), host);
  agent::TlsEngine tls(session);
  set_timeout(socket_, SO_RCVTIMEO, kHandshakeLimitSeconds);
  std::string_view received;
  for (bool needs_more = tls.start_handshake(); needs_more;) {
    send_all(socket_, tls.take_output());
    received = read_raw();
    needs_more = tls.continue_handshake(received);
  }
  send_all(socket_, tls.take_output());
  set_timeout(socket_, SO_RCVTIMEO, 0);

  if (!trust.certificate && ::SSL_get_verify_result(session.get()) != X509_V_OK) {
    base::fail(ErrorKind::kUnauthorized,
               "cannot trust the certificate of {}: {}. It must name the host in MAYFLY_API, "
               "and a private CA's PEM file goes in MAYFLY_CA_FILE",
               host, tls.failure());
  }
  if (!tls.failure().empty()) {
    base::fail(ErrorKind::kSystem, "cannot start TLS with {}: {}. Does it speak plain http?", host,
               received.empty() ? "it did not answer" : tls.failure());
  }
  if (trust.certificate && ::X509_cmp(::SSL_get0_peer_certificate(session.get()),
                                      read_certificate(*trust.certificate).get()) != 0) {
    base::fail(ErrorKind::kUnauthorized,
               "the agent's certificate is not the one in {}. Start the agent again, or set "
               "MAYFLY_API, MAYFLY_API_KEY and MAYFLY_CA_FILE",
               *trust.certificate);
  }
  tls_ = std::move(tls);
}

std::string_view Connection::read() {
  if (!tls_) {
    return read_raw();
  }
  std::string_view received;
  do {
    std::unique_lock lock(*tls_mutex_);
    tls_->feed(received);
    if (const auto plain = tls_->decrypt({buffer_.get(), protocol::kChunkSize})) {
      return *plain;
    }
    lock.unlock();
    received = read_raw();
  } while (!received.empty());
  return {};
}

bool Connection::write(std::string_view bytes) {
  if (!tls_) {
    return send_all(socket_, bytes);
  }
  std::unique_lock lock(*tls_mutex_);
  const bool is_encrypted = tls_->encrypt(bytes);
  const std::string records = tls_->take_output();
  lock.unlock();
  return is_encrypted && send_all(socket_, records);
}

std::string_view Connection::read_raw() {
  const ssize_t count = base::retry_interrupted(
      [&] { return ::recv(socket_.get(), buffer_.get(), protocol::kChunkSize, 0); });
  return {buffer_.get(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
}

bool send_all(const base::Fd& socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = base::retry_interrupted(
        [&] { return ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); });
    if (count < 0) {
      return false;
    }
    bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace mayfly::api::cli
