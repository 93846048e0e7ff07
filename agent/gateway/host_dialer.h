// The Dialer that uses the real machine's network, with its name servers and its proxy.
#pragma once

#include "agent/config/config.h"
#include "agent/net/dialer.h"

namespace mayfly::agent {

/// For an agent, or a supervisor, on the real machine.
Dialer host_dialer(const Config& config);

}  // namespace mayfly::agent
