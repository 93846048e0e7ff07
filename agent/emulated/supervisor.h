// Runs the agent inside the emulated host. The key, the builds and all networking stay on the
// real machine, and the agent itself cannot tell the difference.
#pragma once

#include <functional>
#include <string>

#include "agent/agent.h"
#include "agent/async/listener.h"

namespace mayfly::agent::emulated {

/// Takes connections from clients and gives each to the Service, until it is time to stop.
using Listen = std::function<Task<>(Service)>;

/// Outside: boots the emulated host, calls `listen` once its agent is ready, then shuts it down.
Task<> supervise(const Settings& settings, const std::string& key, Progress progress,
                 Listen listen);

/// Inside: makes the agent, and gives `front_door` each connection that the supervisor passes in.
[[noreturn]] void serve_inside(const std::function<Task<>(Agent&, base::Fd)>& front_door,
                               PreviewDoor preview_door);

}  // namespace mayfly::agent::emulated
