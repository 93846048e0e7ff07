// How the agent starts a VMM, and which protections that gives on this host.
#pragma once

#include <string>
#include <vector>

#include "agent/store/folders.h"
#include "base/process.h"

namespace mayfly::agent {

struct VmmProgram {
  Path path = install_folder() / "bin/mayfly-vmm";
  bool jailed = true;

  /// `console` also takes the VMM's own complaints. `cgroup` may be -1.
  base::Command command(const base::Fd& control, const base::Fd& console, int cgroup) const;
};

struct Protection {
  std::string name;
  bool is_on = false;
  std::string detail;
};

/// Starts a blank VMM and looks at it through /proc. Blocks, and throws if the VMM cannot start.
std::vector<Protection> find_protections(const VmmProgram& program);

}  // namespace mayfly::agent
