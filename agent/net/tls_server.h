// The agent's own certificate, and the server's side of the handshake.
#pragma once

#include <filesystem>

#include "agent/net/stream.h"

namespace mayfly::agent {

class TlsServer {
 public:
  /// Both files are PEM. Throws if either cannot be used, or if they do not belong together.
  TlsServer(const std::filesystem::path& certificate, const std::filesystem::path& key,
            Clock::duration handshake_limit = std::chrono::seconds(10));

  /// Gives `service` the stream once the handshake has succeeded.
  Task<> serve(Stream client, const Service& service) const;

 private:
  TlsContext context_;
  Clock::duration handshake_limit_;
};

}  // namespace mayfly::agent
