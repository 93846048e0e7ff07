// The sockets through which the next agent finds the VMMs that outlived this one.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "agent/runtime/vmm.h"

namespace mayfly::agent {

/// "<state folder>/vms/<run>.<pid>"
Path socket_of(const Path& state_folder, const std::string& run, pid_t vmm);

/// The listener of a control::Outlive.
base::Fd listen_for_next_agent(const Path& socket);

/// Adopts the waiting VMMs of `runs`, and returns them by run. Kills any others, and removes every
/// socket that is no longer needed.
std::map<std::string, std::unique_ptr<Vmm>> find_waiting_vmms(Spawner& spawner,
                                                              const Path& state_folder,
                                                              const std::set<std::string>& runs);

}  // namespace mayfly::agent
