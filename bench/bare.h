// The snapshot of mayfly-bench-bare: this struct, as it lies in memory, and a flat file of RAM.
#pragma once

#include <array>
#include <cstdint>

#include "vmm/kvm_api.h"

namespace mayfly::bench {

/// As a kvm_cpuid2 and a kvm_msrs are laid out.
template <typename Entry>
struct KvmList {
  std::uint64_t count = 0;
  std::array<Entry, 256> entries;
};

struct BareState {
  std::uint64_t memory_bytes = 0;
  KvmList<kvm_cpuid_entry2> cpuid;
  kvm_mp_state mp_state;
  kvm_regs registers;
  kvm_sregs special_registers;
  std::array<std::uint32_t, 1024> xsave;
  kvm_xcrs xcrs;
  kvm_lapic_state local_apic;
  KvmList<kvm_msr_entry> msrs;
  kvm_vcpu_events events;
  std::array<kvm_irqchip, 3> interrupt_chips;
  kvm_clock_data clock;
};

}  // namespace mayfly::bench
