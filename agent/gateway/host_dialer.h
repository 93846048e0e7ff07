// The Dialer that uses the real machine's network, with its name servers and its proxy.
#pragma once

#include "agent/gateway/decision.h"
#include "agent/net/dialer.h"

namespace mayfly::agent {

/// `dns` is a name server's IP:PORT. If it is empty, the host's resolvers are used.
Dialer host_dialer(const gateway::HostRules& rules, const std::string& dns);

}  // namespace mayfly::agent
