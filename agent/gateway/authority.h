// The installation's certificate authority, which lets the gateway terminate a guest's TLS.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <openssl/types.h>

#include "agent/async/clock.h"
#include "agent/async/task.h"
#include "agent/net/tls.h"
#include "agent/store/folders.h"

namespace mayfly::agent::gateway {

/// A key and its certificate, in the form that the strictest clients want.
struct Identity {
  std::shared_ptr<EVP_PKEY> key;
  std::shared_ptr<X509> certificate;

  static Identity make_authority();

  /// Nothing unless it holds a key and a certificate that the key has signed.
  static std::optional<Identity> from_pem(std::string_view pem);

  /// A server's, for the name `host`, under this one. It is good for a month.
  Identity issue(const std::string& host) const;

  std::string key_pem() const;
  std::string certificate_pem() const;
};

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
