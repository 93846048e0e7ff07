#include "agent/async/tls.h"

#include <array>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "agent/async/stream.h"
#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;

/// Once the service has ended, how long the client has to take the rest, and then to close.
constexpr auto kPatience = 120s;
constexpr auto kLinger = 5s;

std::string last_reason() {
  const char* reason = ::ERR_reason_error_string(::ERR_peek_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "unknown reason";
}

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

/// OpenSSL sees only memory, so one task can read the socket while another writes it. Neither takes
/// more before it has passed on what it has, which carries back-pressure both ways.
class Connection {
 public:
  Connection(SSL_CTX* context, base::Fd client) : client_(std::move(client)) {
    ssl_.reset(::SSL_new(context));
    if (ssl_) {
      ::SSL_set_bio(ssl_.get(), ::BIO_new(::BIO_s_mem()), ::BIO_new(::BIO_s_mem()));
    }
    if (!ssl_ || incoming() == nullptr || outgoing() == nullptr) {
      base::fail(ErrorKind::kSystem, "cannot set up TLS for a connection: {}", last_reason());
    }
  }

  Task<bool> shake_hands() {
    std::string_view bytes = co_await client_.read();
    if (!bytes.empty() && bytes.front() != SSL3_RT_HANDSHAKE) {
      const std::string refusal = plain_refusal();
      co_await client_.write(refusal);
      bytes = {};
    }
    while (!bytes.empty()) {
      feed(bytes);
      const int outcome = attempt([&] { return ::SSL_accept(ssl_.get()); });
      co_await send();
      if (outcome == SSL_ERROR_NONE) {
        co_return true;
      }
      if (outcome != SSL_ERROR_WANT_READ) {
        break;
      }
      bytes = co_await client_.read();
    }
    // Closing with unread input resets the connection, and the client may lose the reason with it.
    client_.shut_down(SHUT_WR);
    for (bytes = "?"; !bytes.empty();) {
      bytes = co_await client_.read();
    }
    co_return false;
  }

  Task<> serve(const Service& service) {
    auto [ours, theirs] = base::make_socket_pair();
    co_await both(run_service(service, std::move(theirs)), relay(std::move(ours)));
  }

 private:
  BIO* incoming() const { return ::SSL_get_rbio(ssl_.get()); }
  BIO* outgoing() const { return ::SSL_get_wbio(ssl_.get()); }

  void feed(std::string_view bytes) {
    ::BIO_write(incoming(), bytes.data(), static_cast<int>(bytes.size()));
  }

  /// All connections share the thread's queue of errors, by which OpenSSL judges a result.
  template <typename Call>
  int attempt(Call call) {
    ::ERR_clear_error();
    return ::SSL_get_error(ssl_.get(), call());
  }

  /// Sends what OpenSSL has written. False if the client no longer reads.
  Task<bool> send() {
    while (sending_ && ::BIO_ctrl_pending(outgoing()) > 0) {
      co_await sent_.wait();
    }
    std::string bytes(::BIO_ctrl_pending(outgoing()), '\0');
    if (bytes.empty()) {
      co_return true;
    }
    ::BIO_read(outgoing(), bytes.data(), static_cast<int>(bytes.size()));
    sending_ = true;
    const base::ScopeExit let_other_send([this] {
      sending_ = false;
      sent_.notify();
    });
    co_return co_await client_.write(bytes);
  }

  void give_up_within(Clock::duration limit) { given_up_.set(std::min(limit, given_up_.left())); }

  Task<> run_service(const Service& service, base::Fd socket) {
    co_await service(std::move(socket));
    served_ = true;
    give_up_within(delivered_ ? kLinger : kPatience);
  }

  /// The service's socket closes with this task, which is how it learns that the client has gone.
  Task<> relay(base::Fd socket) {
    Stream service(std::move(socket));
    co_await first_of(both(carry_in(service), carry_out(service)), given_up_.passed());
  }

  /// An end without TLS's closing message counts as an end too, as HTTP knows a whole request.
  Task<> carry_in(Stream& service) {
    std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> plain;
    for (bool open = true; open;) {
      std::size_t count = 0;
      const int outcome =
          attempt([&] { return ::SSL_read_ex(ssl_.get(), plain.data(), plain.size(), &count); });
      if (outcome == SSL_ERROR_NONE) {
        // What a service no longer reads is dropped, and its reply still gets through.
        const std::string_view bytes(plain.data(), count);
        co_await service.write(bytes);
      } else if (outcome == SSL_ERROR_WANT_READ) {
        co_await send();
        const std::string_view bytes = co_await client_.read();
        feed(bytes);
        open = !bytes.empty();
      } else {
        open = false;
        if (outcome != SSL_ERROR_ZERO_RETURN) {
          give_up_within({});
        }
      }
    }
    service.shut_down(SHUT_WR);
  }

  Task<> carry_out(Stream& service) {
    for (bool open = true; open;) {
      const std::string_view bytes = co_await service.read();
      open = !bytes.empty();
      std::size_t count = 0;
      bool sent = SSL_ERROR_NONE == attempt([&] {
                    return open ? ::SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count)
                                : static_cast<int>(::SSL_shutdown(ssl_.get()) >= 0);
                  });
      if (sent) {
        sent = co_await send();
      }
      if (!sent) {
        give_up_within({});
        co_return;
      }
    }
    client_.shut_down(SHUT_WR);
    delivered_ = true;
    if (served_) {
      give_up_within(kLinger);
    }
  }

  Stream client_;
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_{nullptr, ::SSL_free};
  Signal sent_;
  bool sending_ = false;
  bool served_ = false;
  bool delivered_ = false;
  Deadline given_up_;
};

}  // namespace

Tls::Tls(const std::filesystem::path& certificate, const std::filesystem::path& key,
         Clock::duration handshake_limit)
    : context_(::SSL_CTX_new(::TLS_server_method()), ::SSL_CTX_free),
      handshake_limit_(handshake_limit) {
  SSL_CTX* const context = context_.get();
  if (context == nullptr) {
    base::fail(ErrorKind::kSystem, "cannot set up TLS: {}", last_reason());
  }
  // The host's own OpenSSL settings may ask for more.
  if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  }
  ::SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
  ::SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  // Or OpenSSL would ask for a passphrase on the terminal.
  ::SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

  require_readable(certificate, "tls-certificate");
  require_readable(key, "tls-key");
  ::ERR_clear_error();
  // In this order a mismatch shows only in the last check.
  if (::SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1) {
    base::fail(ErrorKind::kInvalid,
               "the tls-key {} must be a private key in PEM, with no passphrase ({})", key.string(),
               last_reason());
  }
  if (::SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1) {
    base::fail(ErrorKind::kInvalid, "the tls-certificate {} must be a usable chain in PEM ({})",
               certificate.string(), last_reason());
  }
  if (::SSL_CTX_check_private_key(context) != 1) {
    base::fail(ErrorKind::kInvalid, "the tls-key {} does not belong to the first certificate in {}",
               key.string(), certificate.string());
  }
}

Task<> Tls::serve(base::Fd client, const Service& service) const {
  Connection connection(context_.get(), std::move(client));
  bool secure = false;
  co_await within(handshake_limit_, into(secure, connection.shake_hands()));
  if (secure) {
    co_await connection.serve(service);
  }
}

}  // namespace mayfly::agent
