// The part of a VM's state that KVM holds. These structs are the kernel's stable interface, so a
// snapshot stores their bytes.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/fd.h"
#include "vmm/kvm_api.h"
#include "vmm/x86/cpuid.h"
#include "vmm/x86/msrs.h"

namespace mayfly::vmm::x86 {

struct VcpuState {
  Cpuid cpuid;
  kvm_mp_state mp_state;
  kvm_regs registers;
  kvm_sregs special_registers;
  std::array<std::uint32_t, 1024> xsave;  ///< A kvm_xsave.
  kvm_xcrs xcrs;
  kvm_debugregs debug_registers;
  kvm_lapic_state local_apic;
  std::vector<Msr> msrs;
  kvm_vcpu_events events;
};

struct KvmState {
  std::vector<VcpuState> vcpus;
  std::array<kvm_irqchip, 3> interrupt_chips;  ///< The two PICs and the I/O APIC.
  std::uint32_t tsc_khz;
  std::uint64_t tsc;  ///< Every vCPU gets this one, which was read after their own.
  std::uint64_t clock_nanoseconds;
};

/// The vCPUs are paused, and were given `cpuids`.
KvmState save_kvm_state(const base::Fd& kvm, const base::Fd& vm, std::span<const base::Fd> vcpus,
                        std::span<const Cpuid> cpuids);

/// The vCPUs are new, and as many as were saved.
void restore_kvm_state(const base::Fd& vm, std::span<const base::Fd> vcpus, const KvmState& state);

/// Sets the clocks back to those of `state`, for a guest that has not run since that was restored.
void rewind_clocks(const base::Fd& vm, std::span<const base::Fd> vcpus, const KvmState& state);

/// Tells the guest that it was paused, so that its watchdogs do not take the gap for a hang.
void announce_pause(const base::Fd& vcpu);

}  // namespace mayfly::vmm::x86
