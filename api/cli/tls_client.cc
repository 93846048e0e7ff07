#include "api/cli/tls_client.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <memory>
#include <thread>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.h"
#include "protocol/frame.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

constexpr int kHandshakePatienceMs = 30'000;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string last_error(std::string_view otherwise) {
  const char* reason = ::ERR_reason_error_string(::ERR_peek_error());
  return std::string(reason ? reason : otherwise);
}

Owned<SSL_CTX> make_context(const Trust& trust) {
  Owned<SSL_CTX> context(::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free);
  if (!context) {
    base::fail(ErrorKind::kSystem, "cannot set up TLS: {}", last_error("out of memory"));
  }
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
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

class Relay {
 public:
  Relay(base::Fd server, base::Fd plain, const Trust& trust)
      : server_(std::move(server)),
        plain_(std::move(plain)),
        tls_(::SSL_new(make_context(trust).get()), ::SSL_free) {
    base::set_nonblocking(server_);
    base::set_nonblocking(plain_);
    if (!tls_ || ::SSL_set_fd(tls_.get(), server_.get()) != 1) {
      base::fail(ErrorKind::kSystem, "cannot set up TLS: {}", last_error("out of memory"));
    }
  }

  void shake_hands(const std::string& host, const Trust& trust) {
    SSL* tls = tls_.get();
    if (::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(tls), host.c_str()) != 1 &&
        (host.empty() || ::SSL_set1_host(tls, host.c_str()) != 1 ||
         SSL_set_tlsext_host_name(tls, host.c_str()) != 1)) {
      base::fail(ErrorKind::kInvalid, "\"{}\" is not a host's name", host);
    }
    ::ERR_clear_error();
    for (int result = 0; (result = ::SSL_connect(tls)) != 1;) {
      pollfd ready{.fd = server_.get(), .events = awaited(result)};
      if (ready.events == 0 || ::poll(&ready, 1, kHandshakePatienceMs) == 0) {
        refuse(host, trust);
      }
    }
    if (trust.certificate && ::X509_cmp(::SSL_get0_peer_certificate(tls),
                                        read_certificate(*trust.certificate).get()) != 0) {
      base::fail(ErrorKind::kUnauthorized,
                 "the agent's certificate is not the one in {}. Start the agent again, or set "
                 "MAYFLY_API, MAYFLY_API_KEY and MAYFLY_CA_FILE",
                 *trust.certificate);
    }
  }

  void carry() {
    bool closed = false;
    while (!closed) {
      waits_ = {{{.fd = server_.get()}, {.fd = plain_.get()}}};
      carry_up();
      closed = !carry_down() || (::poll(waits_.data(), 2, -1) > 0 && waits_[1].revents & POLLHUP);
    }
  }

 private:
  /// What a call that did not succeed waits for; 0 if it failed.
  short awaited(int result) const {
    const int error = ::SSL_get_error(tls_.get(), result);
    return error == SSL_ERROR_WANT_READ ? POLLIN : error == SSL_ERROR_WANT_WRITE ? POLLOUT : 0;
  }

  [[noreturn]] void refuse(const std::string& host, const Trust& trust) const {
    const long verdict = ::SSL_get_verify_result(tls_.get());
    if (verdict != X509_V_OK && !trust.certificate) {
      base::fail(ErrorKind::kUnauthorized,
                 "cannot trust the certificate of {}: {}. It must name the host in MAYFLY_API, "
                 "and a private CA's PEM file goes in MAYFLY_CA_FILE",
                 host, ::X509_verify_cert_error_string(verdict));
    }
    base::fail(ErrorKind::kSystem, "cannot start TLS with {}: {}. Does it speak plain http?", host,
               last_error("it did not answer"));
  }

  /// Moves at most one piece, so that a long upload cannot keep the reply waiting.
  void carry_up() {
    if (up_.empty()) {
      const ssize_t count = ::read(plain_.get(), up_space_.data(), up_space_.size());
      up_ = {up_space_.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
    }
    if (!up_.empty() && sending_) {
      const int result = ::SSL_write(tls_.get(), up_.data(), static_cast<int>(up_.size()));
      if (result > 0) {
        up_ = {};
      } else if (const short event = awaited(result)) {
        waits_[0].events |= event;
      } else {
        // The server's reply may still say why.
        ::ERR_clear_error();
        ::shutdown(plain_.get(), SHUT_RD);
        sending_ = false;
      }
    }
    waits_[1].events |= up_.empty() ? POLLIN : 0;
  }

  /// Moves one piece too. False once the server has closed.
  bool carry_down() {
    if (down_.empty()) {
      const int result = ::SSL_read(tls_.get(), down_space_.data(), down_space_.size());
      if (result <= 0) {
        const short event = awaited(result);
        waits_[0].events |= event;
        return event != 0;
      }
      down_ = {down_space_.data(), static_cast<std::size_t>(result)};
    }
    down_.remove_prefix(std::max<ssize_t>(::write(plain_.get(), down_.data(), down_.size()), 0));
    waits_[1].events |= POLLOUT;
    // A socket that was reset would end every wait at once.
    waits_[0].fd = waits_[0].events == 0 ? -1 : server_.get();
    return true;
  }

  base::Fd server_;
  base::Fd plain_;
  Owned<SSL> tls_;
  std::array<pollfd, 2> waits_{};
  std::array<char, protocol::kChunkSize> up_space_;
  std::array<char, protocol::kChunkSize> down_space_;
  std::string_view up_;
  std::string_view down_;
  bool sending_ = true;
};

void run_relay(base::Fd server, base::Fd plain, const std::string& host, const Trust& trust,
               std::promise<void> ready) {
  // OpenSSL's writes would raise SIGPIPE, and other signals are for the main thread.
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::optional<Relay> relay;
  try {
    relay.emplace(std::move(server), std::move(plain), trust).shake_hands(host, trust);
  } catch (const base::Error&) {
    ready.set_exception(std::current_exception());
    return;
  }
  ready.set_value();
  relay->carry();
}

}  // namespace

base::Fd start_tls(base::Fd socket, const std::string& host, const Trust& trust) {
  // The thread may still be in OpenSSL when the process ends.
  ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  auto [ours, theirs] = base::make_socket_pair();
  std::promise<void> ready;
  std::future<void> handshake = ready.get_future();
  std::thread(run_relay, std::move(socket), std::move(theirs), host, trust, std::move(ready))
      .detach();
  handshake.get();
  return std::move(ours);
}

}  // namespace mayfly::api::cli
