// Carries one connection of a guest to a destination that it is allowed, checking what it presents.
#pragma once

#include <cstddef>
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

/// Each of the first three refuses by throwing base::Error.
struct ProxyConnection {
  /// Makes the outside connection. It is called once at most.
  std::function<Task<base::Fd>()> dial;
  /// For each host that the guest presents, without its port, before those bytes go on.
  std::function<void(std::string_view presented)> check;
  /// Before those bytes go on.
  std::function<void(std::size_t sent, std::size_t received)> count;
  /// Why the connection is being ended, before the guest can notice. It is called once at most.
  std::function<void(const base::Error& why)> refused;

  Destination destination;
  /// Those that are for this destination. With any, TLS is terminated.
  Secrets secrets;
  Authority& authority;

  /// Once dial() has thrown kForbidden: whether that was the host's proxy, refusing a tunnel. Many
  /// open tunnels only to port 443, and expect to be asked to forward plain HTTP.
  std::function<bool()> may_forward = [] { return false; };
  std::function<Task<UpstreamProxy>()> dial_proxy;
};

/// Ends when the connection has. A refusal is told to the guest in its own protocol where that is
/// possible, and otherwise by a reset, as is being cancelled.
Task<> carry(base::Fd guest, const ProxyConnection& passage);

/// For a connection that is refused before it has said anything.
Task<> turn_away(base::Fd guest, std::string reason);

}  // namespace mayfly::agent::gateway
