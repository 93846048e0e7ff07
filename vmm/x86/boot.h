// Does the little that a PC's firmware has to do before a 64-bit kernel can run.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/fd.h"
#include "base/guest_memory.h"
#include "vmm/x86/cpuid.h"

namespace mayfly::vmm::x86 {

/// Gives a VM its interrupt controller and its vCPUs.
std::vector<base::Fd> create_vcpus(const base::Fd& vm, std::uint32_t count);

/// Leaves the first vCPU at `entry` in long mode, and the others waiting for it to start them.
void prepare_boot(const base::Fd& vm, std::span<const base::Fd> vcpus,
                  std::span<const Cpuid> cpuids, base::GuestMemory& memory,
                  base::GuestAddress entry);

}  // namespace mayfly::vmm::x86
