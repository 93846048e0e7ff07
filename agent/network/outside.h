// All that the agent does with the real machine's network, so that an agent in the emulated host
// can have it done there.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/async/tls.h"
#include "agent/config/config.h"
#include "agent/egress/decision.h"
#include "base/fd.h"

namespace mayfly::agent {

struct Lookup {
  /// Best first. Empty only with `by_proxy`, for a name that this machine cannot resolve itself.
  std::vector<egress::Found> found;
  bool by_proxy = false;
};

struct ProxyConnection {
  base::Fd socket;
  /// For the Proxy-Authorization header of each request. Empty if the proxy has no user.
  std::string authorization;
};

/// Each throws a base::Error that says what went wrong, and has a time limit of its own.
struct Outside {
  std::function<Task<Lookup>(egress::Destination)> look_up;

  /// To exactly that address; with none, through a tunnel of the host's proxy. The error is
  /// kForbidden if the proxy opens no tunnels to there.
  std::function<Task<base::Fd>(egress::Destination, std::optional<egress::Address>)> connect;

  /// Serves a loopback port until it is cancelled: `port` if that is free, or else any other. It
  /// tells which before it serves anyone.
  std::function<Task<>(std::uint16_t port, std::function<void(std::uint16_t)> listening, Service)>
      listen;

  /// To the host's proxy itself, for plain HTTP requests that it is to forward.
  std::function<Task<ProxyConnection>()> connect_to_proxy;
};

/// For an agent, or a supervisor, on the real machine.
Outside this_machine(const Config& config);

}  // namespace mayfly::agent
