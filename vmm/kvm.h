// /dev/kvm, and a VM made from it.
#pragma once

#include <sys/ioctl.h>

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/fd.h"
#include "base/guest_memory.h"
#include "devices/counters.h"
#include "snapshot/page_set.h"
#include "vmm/kvm_api.h"

namespace mayfly::vmm {

/// The only file that the VMM's core needs by name.
base::Fd open_kvm();

/// An ioctl that must succeed. `action` completes "KVM cannot ...".
template <typename Argument>
int ask_kvm(const base::Fd& fd, unsigned long request, Argument argument, std::string_view action) {
  return base::check(base::retry_interrupted([&] { return ::ioctl(fd.get(), request, argument); }),
                     "KVM cannot {}", action);
}

/// No descriptor on a kernel that keeps none. Call it before the vCPU runs: like every ioctl on a
/// vCPU it waits for KVM_RUN to return, which for an idle guest may be never.
base::Fd open_kvm_counters(const base::Fd& vcpu);

/// Adds what KVM has counted for a vCPU, such as "kvm.halt_exits". Before Linux 5.14, nothing.
void add_kvm_counters(const base::Fd& file, devices::Counters& counters);

/// Fills KVM's page tables for these pages. False if it cannot, as before Linux 6.11.
bool map_for_guest(const base::Fd& vcpu, const base::GuestMemory& memory, snapshot::Run run);

/// On Linux 6.1 this starts a kernel thread, and waits for a global lock to move it into our
/// cgroup.
base::Fd create_empty_vm(const base::Fd& kvm);

class Vm {
 public:
  /// `empty` is from create_empty_vm(). `memory` must outlive the VM.
  Vm(base::Fd empty, base::GuestMemory& memory, bool log_writes);

  const base::Fd& fd() const { return fd_; }

  /// Each signal of `event` pulses an interrupt line.
  void connect_interrupt(const base::Fd& event, std::uint32_t line) const;

  /// One pulse, from any thread. It arrives sooner than a connected event's, which KVM hands to a
  /// kernel worker.
  void pulse_interrupt(std::uint32_t line) const;

  /// A write at `address` signals `event`, without an exit to the VMM.
  void connect_doorbell(const base::Fd& event, base::GuestAddress address) const;

  /// Adds the pages that the guest has written since the last call. KVM then forgets them.
  void take_dirty_log(snapshot::PageSet& pages) const;

  /// Takes pages out of that log, until they are written again. They lie in one region, and start
  /// and end at multiples of 64 pages. If KVM refuses, they only stay in the log.
  void clear_dirty_log(snapshot::Run run) const;

 private:
  base::Fd fd_;
  const base::GuestMemory& memory_;
};

}  // namespace mayfly::vmm
