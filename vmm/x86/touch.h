// Fills KVM's page tables on a host that has no KVM_PRE_FAULT_MEMORY, by having a vCPU read the
// pages. Each still costs an exit, but that is paid before the guest runs, and so by the pool.
#pragma once

#include <functional>
#include <span>

#include "base/fd.h"
#include "base/guest_memory.h"
#include "snapshot/page_set.h"

namespace mayfly::vmm::x86 {

/// Borrows the paused vCPU and a few pages of RAM for a program of ours, and puts both back as they
/// were. `run` must run the vCPU until it writes to a port. Does nothing unless the vCPU is in a
/// 64-bit kernel.
void touch_pages(const base::Fd& vcpu, base::GuestMemory& memory,
                 std::span<const snapshot::Run> runs, const std::function<void()>& run);

}  // namespace mayfly::vmm::x86
