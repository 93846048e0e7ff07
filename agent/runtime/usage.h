// What the agent holds at this moment, as the kernel counts it. An operator cannot look into the
// emulated host from outside, so the agent reports this itself.
#pragma once

#include <cstdint>

#include "agent/store/folders.h"

namespace mayfly::agent {

struct Usage {
  /// VMM processes, those that are being destroyed among them.
  std::uint64_t vms = 0;
  std::uint64_t descriptors = 0;
  std::uint64_t resident_bytes = 0;
  /// Files in the state folder.
  std::uint64_t files = 0;
};

/// Blank VMMs, which wait for a VM, are left out.
Usage measure_usage(const Path& state_folder, std::uint64_t idle_vmms);

}  // namespace mayfly::agent
