#include "vmm/x86/touch.h"

#include <asm/processor-flags.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/units.h"
#include "vmm/kvm.h"
#include "vmm/x86/layout.h"

namespace mayfly::vmm::x86 {
namespace {

using base::kPageSize;

// The program runs under the guest's own CR3, because many kernels drop all of KVM's page tables
// when the VMM changes a control register. It takes one entry of the top table, in the range that
// Linux leaves to hypervisors. Below that it maps the 2 MiB blocks that hold the pages side by
// side.
constexpr std::uint64_t kTopEntry = 256;
constexpr std::uint64_t kWindow = 0xffff'8000'0000'0000;
constexpr std::uint64_t kBlockSize = 2 * base::kMiB;
constexpr std::uint64_t kTableEntries = kPageSize / sizeof(std::uint64_t);

/// Present, writable, accessed and dirty, so that the CPU has nothing to add.
constexpr std::uint64_t kEntryFlags = 0x63;
constexpr std::uint64_t kBlockFlag = 0x80;

/// It lies in the first block, where Linux keeps nothing that KVM itself writes.
constexpr GuestAddress kProgramStart{0x1'0000};

struct TouchProgram {
  std::array<std::uint64_t, kTableEntries> upper_table{};
  std::array<std::uint64_t, kTableEntries> blocks{};
  std::array<std::uint8_t, 16> code = {
      0xad,              // again: lodsl
      0x8a, 0x04, 0x03,  //        mov (%rbx,%rax), %al
      0xe2, 0xfa,        //        loop again
      0x0f, 0x20, 0xd8,  //        mov %cr3, %rax
      0x0f, 0x22, 0xd8,  //        mov %rax, %cr3, which flushes the window from the TLB
      0xe6, 0x80,        //        out %al, $0x80
  };
  // The offsets of the pages in the window follow, as 32 bits each.
};

constexpr std::size_t kMaxTouches =
    (kConventionalRamEnd.value - kProgramStart.value - sizeof(TouchProgram)) /
    sizeof(std::uint32_t);

/// Enters the blocks in `program`. Pages for which it has no room are left to the guest.
std::vector<std::uint32_t> plan_touches(TouchProgram& program,
                                        std::span<const snapshot::Run> runs) {
  program.upper_table[0] = (kProgramStart.value + offsetof(TouchProgram, blocks)) | kEntryFlags;
  program.blocks[0] = kBlockFlag | kEntryFlags;
  std::vector<std::uint32_t> offsets;
  std::size_t last = 0;
  for (const snapshot::Run& run : runs) {
    for (std::uint64_t at = run.start; at < run.end(); at += kPageSize) {
      const std::uint64_t address =
          at < kLowRamEnd.value ? at : at - kLowRamEnd.value + kHighRam.value;
      const std::uint64_t entry = (address / kBlockSize * kBlockSize) | kBlockFlag | kEntryFlags;
      last += program.blocks[last] == entry ? 0 : 1;
      if (last == kTableEntries || offsets.size() == kMaxTouches) {
        return offsets;
      }
      program.blocks[last] = entry;
      offsets.push_back(last * kBlockSize + address % kBlockSize);
    }
  }
  return offsets;
}

/// Where the entry that the program takes is, if the vCPU is in a state to run it.
std::optional<GuestAddress> entry_to_borrow(const kvm_sregs& special, const kvm_vcpu_events& events,
                                            const kvm_mp_state& state) {
  constexpr std::uint64_t kLongModeActive = 1 << 10;
  constexpr std::uint64_t kTableAddress = 0x000f'ffff'ffff'f000;
  const bool is_in_kernel = (special.efer & kLongModeActive) != 0 && special.cs.l != 0 &&
                            special.ss.dpl == 0 && (special.cr4 & X86_CR4_LA57) == 0;
  const bool has_started =
      state.mp_state == KVM_MP_STATE_RUNNABLE || state.mp_state == KVM_MP_STATE_HALTED;
  const GuestAddress table{special.cr3 & kTableAddress};
  if (!is_in_kernel || events.smi.smm != 0 || !has_started ||
      (table >= kProgramStart && table < kConventionalRamEnd)) {
    return std::nullopt;
  }
  return table + kTopEntry * sizeof(std::uint64_t);
}

void set_run_state(const base::Fd& vcpu, const kvm_mp_state& state, const kvm_regs& registers,
                   const kvm_vcpu_events& events) {
  ask_kvm(vcpu, KVM_SET_MP_STATE, &state, "set a vCPU's run state");
  ask_kvm(vcpu, KVM_SET_REGS, &registers, "set a vCPU's registers");
  ask_kvm(vcpu, KVM_SET_VCPU_EVENTS, &events, "set a vCPU's pending events");
}

}  // namespace

void touch_pages(const base::Fd& vcpu, base::GuestMemory& memory,
                 std::span<const snapshot::Run> runs, const std::function<void()>& run) {
  kvm_mp_state state{};
  kvm_regs registers{};
  kvm_sregs special{};
  kvm_vcpu_events events{};
  ask_kvm(vcpu, KVM_GET_MP_STATE, &state, "read a vCPU's run state");
  ask_kvm(vcpu, KVM_GET_REGS, &registers, "read a vCPU's registers");
  ask_kvm(vcpu, KVM_GET_SREGS, &special, "read a vCPU's special registers");
  ask_kvm(vcpu, KVM_GET_VCPU_EVENTS, &events, "read a vCPU's pending events");
  const auto entry_address = entry_to_borrow(special, events, state);
  const auto entry =
      entry_address ? memory.writable_slice(*entry_address, sizeof(std::uint64_t)) : std::nullopt;
  const bool is_free = entry && std::ranges::count(*entry, std::byte()) == std::ssize(*entry);

  TouchProgram program;
  const std::vector<std::uint32_t> offsets = plan_touches(program, runs);
  if (!is_free || offsets.empty()) {
    return;
  }
  const auto list = std::as_bytes(std::span(offsets));
  const auto room = memory.writable_slice(kProgramStart, sizeof(program) + list.size()).value();
  const std::vector<std::byte> borrowed(room.begin(), room.end());
  std::ranges::copy(list, std::ranges::copy(base::bytes_of(program), room.begin()).out);
  const std::uint64_t link = kProgramStart.value | kEntryFlags;
  std::ranges::copy(base::bytes_of(link), entry->begin());

  // An event that was on its way is held back. Interrupts are off, so any that comes meanwhile
  // waits in the local APIC for the guest.
  set_run_state(vcpu, {KVM_MP_STATE_RUNNABLE},
                {.rbx = kWindow,
                 .rcx = offsets.size(),
                 .rsi = kWindow + kProgramStart.value + sizeof(program),
                 .rip = kWindow + kProgramStart.value + offsetof(TouchProgram, code),
                 .rflags = X86_EFLAGS_FIXED},
                {.flags = events.flags});
  run();

  std::ranges::fill(*entry, std::byte());
  std::ranges::copy(borrowed, room.begin());
  set_run_state(vcpu, state, registers, events);
}

}  // namespace mayfly::vmm::x86
