// Runs the agent inside the emulated host. The key, the builds and all networking stay on the
// real machine, and the agent itself cannot tell the difference.
#pragma once

#include <string>

#include "agent/daemon/agent.h"
#include "agent/net/listener.h"

namespace mayfly::agent::emulated {

/// Outside: boots the emulated host, calls `listen` once its agent is ready, then shuts it down.
Task<> supervise(const Settings& settings, const std::string& key, Progress progress,
                 Listen listen);

/// Inside: makes the agent, and has `serve` run it for the connections that the supervisor passes
/// in.
[[noreturn]] void serve_inside(Task<> (*serve)(Agent&, Listen));

}  // namespace mayfly::agent::emulated
