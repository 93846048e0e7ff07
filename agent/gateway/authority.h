// The installation's certificate authority, which lets the gateway terminate a guest's TLS.
#pragma once

#include <memory>
#include <string>

#include "agent/async/task.h"
#include "agent/store/folders.h"

struct ssl_st;

namespace mayfly::agent::gateway {

/// Its key is made at first use, and kept in the state folder.
class Authority {
 public:
  /// Real servers are verified against the PEM file `trusted`, or if that is empty, the host's.
  Authority(const Path& state_folder, const Path& trusted);
  ~Authority();

  /// PEM, for a guest to trust.
  const std::string& certificate();

  /// A server's TlsSession, with a certificate for the name `host`.
  std::shared_ptr<ssl_st> server_session_for(const std::string& host);

  /// A client's TlsSession, whose handshake fails with any server but the real `host`.
  Task<std::shared_ptr<ssl_st>> client_session_for(std::string host);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mayfly::agent::gateway
