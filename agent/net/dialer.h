// All that the agent does with the real machine's network, so that an agent in the emulated host
// can have it done there.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/net/address.h"
#include "agent/net/stream.h"
#include "base/fd.h"

namespace mayfly::agent {

struct Lookup {
  /// Best first. Empty only with `by_proxy`, for a name that this machine cannot resolve itself.
  std::vector<ResolvedAddress> found;
  bool by_proxy = false;
};

struct UpstreamProxy {
  base::Fd socket;
  /// For the Proxy-Authorization header of each request. Empty if the proxy has no user.
  std::string authorization;
};

/// Each throws a base::Error that says what went wrong, and has a time limit of its own.
struct Dialer {
  std::function<Task<Lookup>(Destination)> look_up;

  /// To exactly that address; with none, through a tunnel of the host's proxy. The error is
  /// kForbidden if the proxy opens no tunnels to there.
  std::function<Task<base::Fd>(Destination, std::optional<Address>)> connect;

  /// Serves a loopback port until it is cancelled: `port` if that is free, or else any other. It
  /// tells which before it serves anyone.
  std::function<Task<>(std::uint16_t port, std::function<void(std::uint16_t)> listening, Service)>
      listen;

  /// To the host's proxy itself, for plain HTTP requests that it is to forward.
  std::function<Task<UpstreamProxy>()> connect_to_proxy;
};

}  // namespace mayfly::agent
