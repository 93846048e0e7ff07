// Firecracker's pair of snapshot files, over our layers.
//
// A diff's state says where the memory files below it were written, so it loads with no merging.
// A file is never written in place, because some VM may have it mapped.
#pragma once

#include <string>
#include <vector>

#include "vmm/firecracker/routes.h"
#include "vmm/machine.h"

namespace mayfly::vmm::firecracker {

/// The files that a VM's next diff would lie on, oldest first.
using MemoryPaths = std::vector<std::string>;

/// A diff is written as a full snapshot if it has nothing to lie on, or would replace that.
void save_snapshot(Machine& machine, const Config& config, const CreateSnapshot& create,
                   const Verifier& verifier, MemoryPaths& paths, Stopwatch& stopwatch);

struct FoundSnapshot {
  SavedState state;
  Config config;
  MemoryPaths paths;
  std::vector<base::Fd> memory_layers;
};

FoundSnapshot find_snapshot(const LoadSnapshot& load, const Verifier& verifier);

}  // namespace mayfly::vmm::firecracker
