// Moves work whose size a client chooses off the event loop, so that it delays no other client.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "agent/async/task.h"

namespace mayfly::agent {

/// Work on fewer bytes is not worth starting a thread for.
inline constexpr std::size_t kMaxBytesOnLoop = 65536;

/// Runs `job`, whose time grows with `bytes`: at once if they are few, and otherwise on a thread of
/// the tenant's, so that a job waits only for the same tenant's. As with a Worker, the job may use
/// the caller's variables, and what it throws is thrown here.
Task<> run_off_loop(std::string tenant, std::size_t bytes, std::function<void()> job);

}  // namespace mayfly::agent
