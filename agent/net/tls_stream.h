// Either end of a TLS connection, read and written like the stream that it runs over.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "agent/net/stream.h"

struct ssl_st;
struct ssl_ctx_st;

namespace mayfly::agent {

using TlsContext = std::shared_ptr<ssl_ctx_st>;
using TlsSession = std::shared_ptr<ssl_st>;

enum class TlsRole : std::uint8_t { kClient, kServer };

/// Versions 1.2 and later, with no renegotiation.
TlsContext make_tls_context(TlsRole role);
TlsSession make_tls_session(const TlsContext& context);

/// Why OpenSSL's last call failed, which it then forgets.
std::string last_tls_error();

/// OpenSSL sees only memory, so one task can read while another writes. Neither takes more before
/// it has passed on what it has, which carries back-pressure both ways.
class TlsStream {
 public:
  TlsStream(Stream& socket, TlsSession session);

  /// `first` is what has been read from the socket already.
  Task<bool> shake_hands(std::string_view first);

  /// Some bytes, valid until the next read; none at the end of the stream, however it ended.
  Task<std::string_view> read();

  /// False if the peer no longer reads.
  Task<bool> write(std::string_view bytes);

  /// Sends the closing message. Reading goes on.
  Task<bool> end();

  /// Whether the peer has sent its closing message.
  bool was_closed() const;

  /// Why the handshake failed or the peer broke the protocol; otherwise empty.
  const std::string& failure() const { return failure_; }

 private:
  template <typename Call>
  int try_to(Call call);
  void feed(std::string_view bytes);
  Task<bool> send();

  Stream& socket_;
  TlsSession session_;
  std::string plain_;
  std::string failure_;
  Signal sent_;
  bool sending_ = false;
};

}  // namespace mayfly::agent
