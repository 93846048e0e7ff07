// TLS with no I/O: OpenSSL's contexts and sessions, and an engine that turns bytes into records.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

struct ssl_st;
struct ssl_ctx_st;

namespace mayfly::agent {

using TlsContext = std::shared_ptr<ssl_ctx_st>;
using TlsSession = std::shared_ptr<ssl_st>;

enum class TlsRole : std::uint8_t { kClient, kServer };

/// The context speaks versions 1.2 and later, and never renegotiates or asks for a passphrase.
TlsContext make_tls_context(TlsRole role);
TlsSession make_tls_session(const TlsContext& context);

/// A client's session, which asks for `host` and expects it in the server's certificate.
TlsSession make_tls_session(const TlsContext& context, const std::string& host);

/// Returns why OpenSSL's last call failed, and clears its errors.
std::string last_tls_error();

/// One end of a connection. Its owner feeds it what the peer sent, and sends the peer its output.
class TlsEngine {
 public:
  explicit TlsEngine(TlsSession session) : session_(std::move(session)) {}

  void feed(std::string_view received);
  bool has_output() const;
  std::string take_output();

  /// Both take the handshake as far as the input allows, and return whether it needs more. If not,
  /// failure() says how it ended. An empty `received` means that the peer has closed.
  bool start_handshake();
  bool continue_handshake(std::string_view received);

  /// Returns bytes in `buffer`, which are none at the end, or nothing if it needs more input.
  std::optional<std::string_view> decrypt(std::span<char> buffer);

  /// Both return false if the connection has failed.
  bool encrypt(std::string_view bytes);
  bool send_close_notify();

  bool peer_has_closed() const;

  /// Why the handshake failed or how the peer broke the protocol. Otherwise it is empty.
  const std::string& failure() const { return failure_; }

 private:
  template <typename Call>
  int attempt(Call call);

  TlsSession session_;
  std::string failure_;
};

}  // namespace mayfly::agent
