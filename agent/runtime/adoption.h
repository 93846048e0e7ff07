// The sockets through which the next agent finds the VMMs that outlived this one.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "agent/runtime/vmm.h"

namespace mayfly::agent {

/// "<state folder>/vms/<run>.<pid>"
Path socket_of(const Path& state_folder, const std::string& run, pid_t vmm);

/// For control::Outlive.
base::Fd listen_for_next_agent(const Path& socket);

/// The VMMs that still wait, by their runs. The sockets of the others are removed.
std::map<std::string, std::unique_ptr<Vmm>> find_waiting_vmms(const Path& state_folder);

}  // namespace mayfly::agent
