// One side of a connection through the gateway: a socket, and the TLS on it if that is ours.
#pragma once

#include <string>
#include <string_view>

#include "agent/net/stream.h"

namespace mayfly::agent::traffic {

/// Closing it resets the connection, unless close_gently() has been called.
class Link {
 public:
  explicit Link(base::Fd socket);

  /// Why the handshake failed; empty if it did not. `first` has been read from the socket already.
  Task<std::string> secure(TlsSession session, std::string_view first);

  Task<std::string_view> read() { return socket_.read(); }
  Task<bool> write(std::string_view bytes) { return socket_.write(bytes); }

  /// Ends the writing half. With `cut_short`, TLS's closing message is left out.
  Task<> end(bool cut_short = false);

  /// Whether its TLS has ended without the closing message, once it has ended.
  bool was_cut_short() const { return socket_.was_cut_short(); }
  bool is_broken() const { return socket_.is_broken(); }

  /// A reset throws away what the peer has not yet acknowledged.
  Task<> until_delivered() { return socket_.until_delivered(); }

  void close_gently() { socket_.set_reset_on_close(false); }

 private:
  Stream socket_;
};

}  // namespace mayfly::agent::traffic
