// Relays one of a guest's connections to an allowed destination, and inspects what it carries.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "agent/async/task.h"
#include "agent/gateway/authority.h"
#include "agent/gateway/secrets.h"
#include "agent/net/dialer.h"
#include "base/error.h"
#include "base/fd.h"

namespace mayfly::agent::gateway {

/// Each of the first three refuses by throwing base::Error. The two that dial are called on the
/// main loop, and the others on the connection's I/O thread.
struct ProxyConnection {
  /// Connects to the server. It is called once at most.
  std::function<Task<base::Fd>()> dial;
  /// Checks each host that the guest presents, without its port, before those bytes go on.
  std::function<void(std::string_view presented)> check;
  /// Counts bytes before they go on, as the guest sends and receives them.
  std::function<void(std::size_t sent, std::size_t received)> count;
  /// Why the connection is being ended, before the guest can notice. It is called once at most.
  std::function<void(const base::Error& why)> refused;

  Destination destination;
  /// The secrets for this destination. If there are any, the gateway terminates TLS.
  Secrets secrets;
  Authority& authority;

  /// Once dial() has thrown kForbidden: whether that was the host's proxy, refusing a tunnel. Many
  /// open tunnels only to port 443, and expect to be asked to forward plain HTTP.
  std::function<bool()> may_forward = [] { return false; };
  std::function<Task<UpstreamProxy>()> dial_proxy;
};

/// Ends when the connection has. A refusal is told to the guest in its own protocol where that is
/// possible, and otherwise by a reset, as is being cancelled.
Task<> relay_connection(base::Fd guest, const ProxyConnection& connection);

/// For a connection that is refused before it has said anything.
Task<> refuse_connection(base::Fd guest, std::string reason);

}  // namespace mayfly::agent::gateway
