// Asks the kernel how much memory a VMM holds, and how much the host has left. Neither needs a
// cgroup or a privilege, and no guest or VMM has a say in the answers.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/units.h"

namespace mayfly::agent {

/// What the kernel keeps for every VM and shows in no process's status: KVM's structures, the
/// threads' stacks, the jail's namespaces and the guest's network.
inline constexpr std::uint64_t kKernelBytesPerVm = 3 * base::kMiB / 2;

struct HostMemory {
  std::uint64_t total_bytes = 0;
  /// What programs could still get without swapping, reclaimable page cache included.
  std::uint64_t available_bytes = 0;
  /// The private memory of all processes.
  std::uint64_t anonymous_bytes = 0;
  /// The most that guests could take in a second, if every CPU did nothing else.
  std::uint64_t growth_per_second = 0;
};

/// The total is at most `limit`, which is that of a container around the VMMs.
HostMemory read_host_memory(std::uint64_t limit = UINT64_MAX);

/// What the host would get back if this VMM ended, and cannot reclaim while it runs. So the page
/// cache is left out, which holds templates, disks and spilled memory. Zero if it has ended.
std::uint64_t memory_of_vmm(pid_t id);

}  // namespace mayfly::agent
