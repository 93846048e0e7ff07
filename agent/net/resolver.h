// Finds a host's addresses without blocking the loop.
#pragma once

#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/net/address.h"

namespace mayfly::agent {

/// At least one and at most 32, best first: from /etc/hosts, or else from `server` (IP:PORT), or
/// from the machine's resolvers if that is empty. No search domain is tried, because a rule allows
/// one name and not what it might be short for.
Task<std::vector<gateway::Address>> resolve_host(std::string host, std::string server,
                                                 Clock::duration limit);

}  // namespace mayfly::agent
