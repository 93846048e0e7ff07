// The sockets through which the next agent finds the VMMs that outlived this one.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "agent/runtime/vmm.h"

namespace mayfly::agent {

/// "<state folder>/vms/<run>.<pid>"
Path socket_of(const Path& state_folder, const std::string& run, pid_t vmm);

/// The listener of a control::Outlive.
base::Fd listen_for_next_agent(const Path& socket);

/// Adopts the VMMs that are waiting, and returns them by run. Removes the sockets of the others.
std::map<std::string, std::unique_ptr<Vmm>> find_waiting_vmms(Spawner& spawner,
                                                              const Path& state_folder);

}  // namespace mayfly::agent
