#include "vmm/x86/state.h"

#include <algorithm>

#include "vmm/kvm.h"

namespace mayfly::vmm::x86 {
namespace {

static_assert(sizeof(VcpuState::xsave) == sizeof(kvm_xsave));

VcpuState save_vcpu(const base::Fd& vcpu, const Cpuid& cpuid, std::span<const std::uint32_t> msrs) {
  VcpuState state{.cpuid = cpuid};
  // Reading the run state makes KVM act on a pending INIT or SIPI, which changes all the rest.
  ask_kvm(vcpu, KVM_GET_MP_STATE, &state.mp_state, "save a vCPU's run state");
  ask_kvm(vcpu, KVM_GET_REGS, &state.registers, "save a vCPU's registers");
  ask_kvm(vcpu, KVM_GET_SREGS, &state.special_registers, "save a vCPU's special registers");
  ask_kvm(vcpu, KVM_GET_XSAVE, &state.xsave, "save a vCPU's vector registers");
  ask_kvm(vcpu, KVM_GET_XCRS, &state.xcrs, "save a vCPU's XCRs");
  ask_kvm(vcpu, KVM_GET_DEBUGREGS, &state.debug_registers, "save a vCPU's debug registers");
  ask_kvm(vcpu, KVM_GET_LAPIC, &state.local_apic, "save a vCPU's local APIC");
  state.msrs = read_msrs(vcpu, msrs);
  // Last, because any call above may change them.
  ask_kvm(vcpu, KVM_GET_VCPU_EVENTS, &state.events, "save a vCPU's pending events");
  return state;
}

std::vector<Msr> msrs_in_restore_order(const VcpuState& state, std::uint64_t tsc, bool first_vcpu) {
  // KVM takes a TSC within a second of the last one written to mean "the same offset", which keeps
  // the vCPUs in step. But older kernels count a new vCPU's zero as written, and would turn a guest
  // less than a second old back to zero. A distant value in between prevents that.
  std::vector<Msr> msrs;
  if (first_vcpu) {
    msrs.push_back({.index = kMsrTsc, .data = tsc + (std::uint64_t{1} << 40)});
  }
  // KVM arms the deadline against the current TSC, so the TSC has to be set first.
  msrs.push_back({.index = kMsrTsc, .data = tsc});
  for (Msr msr : state.msrs) {
    // The deadline reads zero once it has passed, though its interrupt may not have been raised.
    if (msr.index == kMsrTscDeadline && msr.data == 0) {
      msr.data = tsc;
    }
    if (msr.index != kMsrTsc) {
      msrs.push_back(msr);
    }
  }
  return msrs;
}

void restore_vcpu(const base::Fd& vcpu, const VcpuState& state, std::span<const Msr> msrs) {
  // KVM checks everything else against the features.
  set_cpuid(vcpu, state.cpuid);
  ask_kvm(vcpu, KVM_SET_MP_STATE, &state.mp_state, "restore a vCPU's run state");
  ask_kvm(vcpu, KVM_SET_REGS, &state.registers, "restore a vCPU's registers");
  ask_kvm(vcpu, KVM_SET_SREGS, &state.special_registers, "restore a vCPU's special registers");
  ask_kvm(vcpu, KVM_SET_XSAVE, &state.xsave, "restore a vCPU's vector registers");
  ask_kvm(vcpu, KVM_SET_XCRS, &state.xcrs, "restore a vCPU's XCRs");
  ask_kvm(vcpu, KVM_SET_DEBUGREGS, &state.debug_registers, "restore a vCPU's debug registers");
  // After the special registers, which hold its mode, and before the MSRs, which hold its deadline.
  ask_kvm(vcpu, KVM_SET_LAPIC, &state.local_apic, "restore a vCPU's local APIC");
  write_msrs(vcpu, msrs);
  // After the registers, because setting those drops a pending exception.
  ask_kvm(vcpu, KVM_SET_VCPU_EVENTS, &state.events, "restore a vCPU's pending events");
  announce_pause(vcpu);
}

std::uint32_t tsc_khz_of(const base::Fd& vcpu) {
  return ask_kvm(vcpu, KVM_GET_TSC_KHZ, 0, "read the TSC's frequency");
}

std::uint64_t tsc_of(const base::Fd& vcpu) {
  return read_msrs(vcpu, std::array{kMsrTsc}).at(0).data;
}

void restore_tsc_frequency(const base::Fd& vm, std::span<const base::Fd> vcpus, std::uint32_t khz) {
  const std::uint32_t host_khz = tsc_khz_of(vcpus.front());
  if (khz == host_khz) {
    return;
  }
  // Without scaling KVM refuses a slower TSC, but fakes a faster one with a jump at every exit.
  constexpr std::uint32_t kToleranceOneIn = 4000;
  const bool would_jump = khz > host_khz + host_khz / kToleranceOneIn &&
                          ::ioctl(vm.get(), KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) <= 0;
  for (const base::Fd& vcpu : vcpus) {
    if (would_jump || ::ioctl(vcpu.get(), KVM_SET_TSC_KHZ, static_cast<unsigned long>(khz)) < 0) {
      base::fail(base::ErrorKind::kConflict,
                 "the snapshot's TSC ran at {} kHz, and this CPU cannot scale its {} kHz to that",
                 khz, host_khz);
    }
  }
}

/// With no flags, the clock goes on from where it stopped. It has to make up the TSC's head start.
void restore_clock(const base::Fd& vm, const base::Fd& vcpu, const KvmState& state) {
  const std::uint64_t ticks = std::max(tsc_of(vcpu), state.tsc) - state.tsc;
  const kvm_clock_data clock{.clock = state.clock_nanoseconds + ticks * 1'000'000 / state.tsc_khz};
  ask_kvm(vm, KVM_SET_CLOCK, &clock, "restore the clock");
}

}  // namespace

KvmState save_kvm_state(const base::Fd& kvm, const base::Fd& vm, std::span<const base::Fd> vcpus,
                        std::span<const Cpuid> cpuids) {
  KvmState state{.tsc_khz = tsc_khz_of(vcpus.front())};
  const std::vector<std::uint32_t> msrs = msrs_to_save(kvm);
  for (std::size_t i = 0; i < vcpus.size(); ++i) {
    state.vcpus.push_back(save_vcpu(vcpus[i], cpuids[i], msrs));
  }
  for (std::uint32_t id = 0; kvm_irqchip & chip : state.interrupt_chips) {
    chip.chip_id = id++;
    ask_kvm(vm, KVM_GET_IRQCHIP, &chip, "save the interrupt controller");
  }
  // Linux compares the TSC with the clock, and gives the TSC up if they part. Both run on through
  // a pause, so they are read together.
  kvm_clock_data clock{};
  state.tsc = tsc_of(vcpus.front());
  ask_kvm(vm, KVM_GET_CLOCK, &clock, "save the clock");
  state.clock_nanoseconds = clock.clock;
  return state;
}

void restore_kvm_state(const base::Fd& vm, std::span<const base::Fd> vcpus, const KvmState& state) {
  restore_tsc_frequency(vm, vcpus, state.tsc_khz);
  for (std::size_t i = 0; i < vcpus.size(); ++i) {
    restore_vcpu(vcpus[i], state.vcpus[i],
                 msrs_in_restore_order(state.vcpus[i], state.tsc, i == 0));
  }
  // The I/O APIC delivers what is pending as it is loaded, so the local APICs had to be ready.
  for (const kvm_irqchip& chip : state.interrupt_chips) {
    ask_kvm(vm, KVM_SET_IRQCHIP, &chip, "restore the interrupt controller");
  }
  restore_clock(vm, vcpus.front(), state);
}

void rewind_clocks(const base::Fd& vm, std::span<const base::Fd> vcpus, const KvmState& state) {
  for (std::size_t i = 0; i < vcpus.size(); ++i) {
    std::vector<Msr> msrs = msrs_in_restore_order(state.vcpus[i], state.tsc, i == 0);
    std::erase_if(msrs,
                  [](Msr msr) { return msr.index != kMsrTsc && msr.index != kMsrTscDeadline; });
    write_msrs(vcpus[i], msrs);
  }
  restore_clock(vm, vcpus.front(), state);
}

void announce_pause(const base::Fd& vcpu) {
  // This fails for a guest that does not use kvmclock, which then has nothing to be told.
  ::ioctl(vcpu.get(), KVM_KVMCLOCK_CTRL, 0);
}

}  // namespace mayfly::vmm::x86
