// The installation's certificate authority, which lets the gateway terminate a guest's TLS.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/async/clock.h"
#include "agent/async/task.h"
#include "agent/gateway/certificates.h"
#include "agent/net/tls.h"
#include "agent/store/folders.h"

namespace mayfly::agent::gateway {

/// Its key is made at first use, and kept in the state folder.
class Authority {
 public:
  /// Real servers are verified against the PEM file `trusted`, or if that is empty, the host's.
  Authority(const Path& state_folder, Path trusted)
      : file_(state_folder / "authority.pem"), trusted_(std::move(trusted)) {}

  /// PEM, for a guest to trust.
  const std::string& certificate();

  /// Returns a session with a certificate for the name `host`.
  TlsSession server_session_for(const std::string& host);

  /// Returns a session whose handshake fails with any server but the real `host`.
  Task<TlsSession> client_session_for(std::string host);

 private:
  static constexpr std::size_t kMaxIssued = 256;

  const Identity& identity();
  const Identity& issued_to(const std::string& host);

  Path file_;
  Path trusted_;
  std::optional<Identity> own_;
  std::string certificate_;
  std::map<std::string, Identity> issued_;
  base::WallTime issued_since_;
  TlsContext for_guests_;
  TlsContext for_servers_;
  AsyncMutex loading_;
};

}  // namespace mayfly::agent::gateway
