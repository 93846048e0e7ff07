// Reads and writes a vCPU's model-specific registers.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/fd.h"
#include "vmm/kvm_api.h"

namespace mayfly::vmm::x86 {

using Msr = kvm_msr_entry;

inline constexpr std::uint32_t kMsrTsc = 0x10;
inline constexpr std::uint32_t kMsrMiscEnable = 0x1a0;
inline constexpr std::uint32_t kMsrMtrrDefaultType = 0x2ff;
inline constexpr std::uint32_t kMsrTscDeadline = 0x6e0;

/// The registers that hold a guest's state on this host.
std::vector<std::uint32_t> msrs_to_save(const base::Fd& kvm);

/// Leaves out those that this vCPU does not have.
std::vector<Msr> read_msrs(const base::Fd& vcpu, std::span<const std::uint32_t> indexes);

/// Writes them in order. A register that this host lacks is an error unless it held zero.
void write_msrs(const base::Fd& vcpu, std::span<const Msr> msrs);

}  // namespace mayfly::vmm::x86
