// One VM: the core that every front door of mayfly-vmm drives, from the loop's thread.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "devices/counters.h"
#include "vmm/board.h"
#include "vmm/config.h"
#include "vmm/host.h"
#include "vmm/kvm.h"
#include "vmm/ram.h"
#include "vmm/saved_state.h"
#include "vmm/stopwatch.h"
#include "vmm/vcpu.h"
#include "vmm/x86/cpuid.h"

namespace mayfly::vmm {

/// It starts paused. A call that throws leaves it as it was.
class Machine {
 public:
  /// Runs on the loop, once, when the guest has stopped for good and its devices are quiet.
  using EndHandler = std::function<void(const Ending&)>;

  Machine(Host& host, BootConfig config, EndHandler on_end, Stopwatch& stopwatch);
  Machine(Host& host, const SavedState& state, RestoreConfig config, EndHandler on_end,
          Stopwatch& stopwatch);

  /// Each does nothing if the VM is in that state already.
  void resume();
  void pause();
  bool paused() const { return paused_; }

  /// The clocks run from the restore on. Just before the first resume(), this takes that time back.
  void rewind_clocks(const x86::KvmState& restored) {
    x86::rewind_clocks(vm_->fd(), vcpu_fds_, restored);
  }

  /// Needs a paused VM, and leaves it paused.
  void save(SaveConfig config, Stopwatch& stopwatch);

  /// Needs a paused VM. The stacks must hold what its sealed layers do.
  void restack(std::span<const base::Fd> memory, std::vector<std::vector<base::Fd>> drives);

  /// As Ram::spill. A running VM is paused meanwhile.
  std::uint64_t spill(base::Fd file);

  /// Needs a paused VM. Spares the guest a fault for each page, and one more if it will write
  /// there.
  void map_ahead(snapshot::Run run, bool for_writing) {
    ram_.map_ahead(run, for_writing, vcpu_fds_.front());
  }

  Board& board() { return *board_; }
  std::size_t vcpu_count() const { return vcpu_fds_.size(); }
  std::uint64_t memory_bytes() const { return ram_.size(); }
  std::uint64_t spilled_bytes() const { return ram_.spilled_bytes(); }
  std::uintptr_t ram_address() {
    return reinterpret_cast<std::uintptr_t>(ram_.memory().mapping().bytes().data());
  }

  /// Exits by reason, page faults, and what each device has done.
  devices::Counters counters() const;

 private:
  Machine(Host& host, std::uint64_t memory_bytes, bool track_writes, EndHandler on_end);

  void create_vm(std::uint32_t vcpus);
  void create_board(DeviceConfig config);
  void start_threads();
  void check_save(const SaveConfig& config) const;
  std::optional<Ending> ending() const;

  Host& host_;
  EndHandler on_end_;
  bool paused_ = true;
  bool has_run_ = false;
  bool has_generation_id_ = true;
  bool discards_free_pages_ = true;
  std::uint64_t saves_ = 0;
  std::uint64_t spills_ = 0;

  mutable std::mutex ending_mutex_;
  std::optional<Ending> ending_;
  devices::Task report_end_;

  // Each of these uses those above it.
  Ram ram_;
  std::optional<Vm> vm_;
  std::vector<base::Fd> vcpu_fds_;
  std::vector<base::Fd> kvm_counters_;
  std::vector<x86::Cpuid> cpuids_;
  std::optional<Board> board_;
  std::deque<Vcpu> vcpus_;
};

}  // namespace mayfly::vmm
