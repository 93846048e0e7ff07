// One side of a connection through the gateway: a socket, and the TLS on it if that is ours.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agent/net/tls_stream.h"

namespace mayfly::agent::traffic {

/// Closing it resets the connection, unless close_gently() has been called.
class Link {
 public:
  explicit Link(base::Fd socket);

  /// Why the handshake failed; empty if it did not. `first` has been read from the socket already.
  Task<std::string> secure(TlsSession session, std::string_view first);

  Task<std::string_view> read() { return tls_ ? tls_->read() : socket_.read(); }
  Task<bool> write(std::string_view bytes) {
    return tls_ ? tls_->write(bytes) : socket_.write(bytes);
  }

  /// Ends the writing half. With `cut_short`, TLS's closing message is left out.
  Task<> end(bool cut_short = false);

  /// Whether its TLS has ended without the closing message, once it has ended.
  bool was_cut_short() const { return tls_ && !tls_->was_closed(); }
  bool is_broken() const { return socket_.is_broken() || (tls_ && !tls_->failure().empty()); }

  /// A reset throws away what the peer has not yet acknowledged.
  Task<> until_delivered();

  void close_gently() { socket_.set_reset_on_close(false); }

 private:
  int descriptor_;
  Stream socket_;
  std::optional<TlsStream> tls_;
};

}  // namespace mayfly::agent::traffic
