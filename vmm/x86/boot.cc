#include "vmm/x86/boot.h"

#include <asm/processor-flags.h>

#include <array>

#include "base/bytes.h"
#include "vmm/kvm.h"
#include "vmm/x86/layout.h"
#include "vmm/x86/loader.h"
#include "vmm/x86/msrs.h"

namespace mayfly::vmm::x86 {
namespace {

using base::kPageSize;

// The boot protocol fixes the selectors, and so the two empty entries.
constexpr std::array<std::uint64_t, 4> kDescriptors = {0, 0, 0x00af'9b00'0000'ffff,
                                                       0x00cf'9300'0000'ffff};
constexpr kvm_segment kCodeSegment{
    .limit = 0xffff'ffff, .selector = 0x10, .type = 0xb, .present = 1, .s = 1, .l = 1, .g = 1};
constexpr kvm_segment kDataSegment{
    .limit = 0xffff'ffff, .selector = 0x18, .type = 0x3, .present = 1, .db = 1, .s = 1, .g = 1};

/// Maps the first 4 GiB to themselves: one table at each of the top two levels, then four of 2 MiB
/// pages.
void place_page_tables(base::GuestMemory& memory) {
  constexpr std::uint64_t kPresentAndWritable = 0b11;
  constexpr std::uint64_t kLarge = 1 << 7;
  constexpr std::size_t kEntries = kPageSize / sizeof(std::uint64_t);
  constexpr std::size_t kDirectories = 4;

  std::vector<std::uint64_t> tables((2 + kDirectories) * kEntries);
  tables[0] = (kPageTables.value + kPageSize) | kPresentAndWritable;
  for (std::size_t i = 0; i < kDirectories; ++i) {
    tables[kEntries + i] = (kPageTables.value + (2 + i) * kPageSize) | kPresentAndWritable;
  }
  for (std::size_t i = 0; i < kDirectories * kEntries; ++i) {
    tables[2 * kEntries + i] = i * 2 * base::kMiB | kLarge | kPresentAndWritable;
  }
  place(memory, kPageTables, std::as_bytes(std::span(tables)), "the page tables");
}

void enter_long_mode(const base::Fd& vcpu, GuestAddress entry) {
  constexpr std::uint64_t kLongModeEnabledAndActive = 1 << 8 | 1 << 10;

  kvm_sregs special{};
  ask_kvm(vcpu, KVM_GET_SREGS, &special, "read a vCPU's special registers");
  special.gdt = {.base = kGdt.value, .limit = sizeof(kDescriptors) - 1};
  special.idt = {};
  special.cs = kCodeSegment;
  special.ds = special.es = special.fs = special.gs = special.ss = kDataSegment;
  special.cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
  special.cr3 = kPageTables.value;
  special.cr4 = X86_CR4_PAE;
  special.efer = kLongModeEnabledAndActive;
  ask_kvm(vcpu, KVM_SET_SREGS, &special, "put a vCPU in long mode");

  const kvm_regs registers{.rsi = kBootParameters.value,
                           .rsp = kStackTop.value,
                           .rip = entry.value,
                           .rflags = X86_EFLAGS_FIXED};
  ask_kvm(vcpu, KVM_SET_REGS, &registers, "set a vCPU's registers");
}

/// Linux avoids fast string copies, and its page attribute table, unless it finds these on.
void set_firmware_msrs(const base::Fd& vcpu) {
  constexpr std::uint64_t kFastStrings = 1;
  constexpr std::uint64_t kNoBranchTraceOrPebs = 1 << 11 | 1 << 12;
  constexpr std::uint64_t kEnabledWithWriteBack = 1 << 11 | 6;
  const auto msrs = std::to_array<Msr>({
      {.index = kMsrMiscEnable, .data = kFastStrings | kNoBranchTraceOrPebs},
      {.index = kMsrMtrrDefaultType, .data = kEnabledWithWriteBack},
  });
  write_msrs(vcpu, msrs);
}

/// KVM wires the first 16 lines to the PICs too, which a hardware-reduced guest never programs.
void mask_pics(const base::Fd& vm) {
  for (const std::uint32_t id : {KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE}) {
    kvm_irqchip pic{.chip_id = id};
    ask_kvm(vm, KVM_GET_IRQCHIP, &pic, "read a PIC");
    pic.chip.pic.imr = 0xff;
    ask_kvm(vm, KVM_SET_IRQCHIP, &pic, "mask a PIC");
  }
}

}  // namespace

std::vector<base::Fd> create_vcpus(const base::Fd& vm, std::uint32_t count) {
  // AMD's oldest counters need no CPUID bit. Kernels before 5.18 cannot turn them off, and refuse.
  const kvm_enable_cap no_pmu{.cap = KVM_CAP_PMU_CAPABILITY, .args = {KVM_PMU_CAP_DISABLE}};
  ::ioctl(vm.get(), KVM_ENABLE_CAP, &no_pmu);

  ask_kvm(vm, KVM_SET_TSS_ADDR, kKvmTaskState.value, "place its task state");
  ask_kvm(vm, KVM_CREATE_IRQCHIP, 0, "create the interrupt controller");
  std::vector<base::Fd> vcpus;
  for (unsigned long id = 0; id < count; ++id) {
    vcpus.emplace_back(ask_kvm(vm, KVM_CREATE_VCPU, id, "create a vCPU"));
  }
  return vcpus;
}

void prepare_boot(const base::Fd& vm, std::span<const base::Fd> vcpus,
                  std::span<const Cpuid> cpuids, base::GuestMemory& memory, GuestAddress entry) {
  for (std::size_t i = 0; i < vcpus.size(); ++i) {
    set_cpuid(vcpus[i], cpuids[i]);
    set_firmware_msrs(vcpus[i]);
  }
  mask_pics(vm);
  place(memory, kGdt, base::bytes_of(kDescriptors), "the descriptor table");
  place_page_tables(memory);
  enter_long_mode(vcpus.front(), entry);
}

}  // namespace mayfly::vmm::x86
