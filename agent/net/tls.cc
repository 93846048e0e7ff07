#include "agent/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "agent/net/tls_stream.h"
#include "base/error.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;

/// Once the service has ended, how long the client has to take the rest, and then to close.
constexpr auto kPatience = 120s;
constexpr auto kLinger = 5s;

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

class Connection {
 public:
  Connection(const TlsContext& context, base::Fd client)
      : client_(std::move(client)), tls_(client_, make_tls_session(context)) {}

  Task<bool> shake_hands() {
    std::string_view bytes = co_await client_.read();
    if (!bytes.empty() && bytes.front() != SSL3_RT_HANDSHAKE) {
      const std::string refusal = plain_refusal();
      co_await client_.write(refusal);
    } else if (!bytes.empty()) {
      const bool secure = co_await tls_.shake_hands(bytes);
      if (secure) {
        co_return true;
      }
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
    while (true) {
      const std::string_view bytes = co_await tls_.read();
      if (bytes.empty()) {
        break;
      }
      // What a service no longer reads is dropped, and its reply still gets through.
      co_await service.write(bytes);
    }
    if (!tls_.failure().empty()) {
      give_up_within({});
    }
    service.shut_down(SHUT_WR);
  }

  Task<> carry_out(Stream& service) {
    for (bool open = true; open;) {
      const std::string_view bytes = co_await service.read();
      open = !bytes.empty();
      Task<bool> sending = open ? tls_.write(bytes) : tls_.end();
      const bool sent = co_await std::move(sending);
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
  TlsStream tls_;
  bool served_ = false;
  bool delivered_ = false;
  Deadline given_up_;
};

}  // namespace

Tls::Tls(const std::filesystem::path& certificate, const std::filesystem::path& key,
         Clock::duration handshake_limit)
    : context_(make_tls_context(TlsRole::kServer)), handshake_limit_(handshake_limit) {
  SSL_CTX* const context = context_.get();
  // Or OpenSSL would ask for a passphrase on the terminal.
  ::SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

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

Task<> Tls::serve(base::Fd client, const Service& service) const {
  Connection connection(context_, std::move(client));
  bool secure = false;
  co_await within(handshake_limit_, into(secure, connection.shake_hands()));
  if (secure) {
    co_await connection.serve(service);
  }
}

}  // namespace mayfly::agent
