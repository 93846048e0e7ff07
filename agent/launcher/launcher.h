// Starts mayfly-vmm processes while their RAM fits the budget, and reaps them off the call's path.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "agent/config/folders.h"
#include "agent/launcher/vmm.h"

namespace mayfly::agent {

class Launcher {
 public:
  static constexpr std::size_t kMaxWaiting = 256;

  /// Kills the VMM. Its memory returns to the budget once the process has ended.
  struct Retire {
    Launcher* launcher;
    std::uint64_t memory_bytes;
    void operator()(Vmm* vmm) const;
    /// For a VMM that has ended while its handle is still held.
    void give_back();
  };
  using Handle = std::unique_ptr<Vmm, Retire>;

  /// Throws if this host cannot confine a VMM as `program` asks.
  Launcher(VmmProgram program, std::uint64_t memory_budget, std::chrono::seconds max_wait,
           TaskGroup& background);

  const Path& program() const { return program_.path; }
  std::size_t blank_vmms() const { return blank_ ? 1 : 0; }
  std::size_t waiting() const { return waiting_.size(); }
  std::uint64_t memory_budget() const { return memory_budget_; }
  std::uint64_t memory_in_use() const { return memory_in_use_; }

  /// Calls are served in the order they came. Throws kBusy if too many wait, or for too long.
  Task<Handle> launch(std::uint32_t vcpus, std::uint64_t memory_bytes,
                      Clock::time_point asked_at = Clock::now());

  /// Takes on a VMM that an earlier agent started, whether or not it fits the budget.
  Handle adopt(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes);

 private:
  std::unique_ptr<Vmm> start_blank();
  Task<> wait_for_room(std::uint64_t memory_bytes, Clock::time_point give_up);
  Task<> reap(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes);
  bool has_room(std::uint64_t memory_bytes) const;
  void wake_first();

  VmmProgram program_;
  std::optional<CgroupTree> cgroups_;
  /// Started between calls, so that the next does not wait for a process and its jail.
  std::unique_ptr<Vmm> blank_;
  std::uint64_t memory_budget_;
  std::chrono::seconds max_wait_;
  std::uint64_t memory_in_use_ = 0;
  std::list<Signal> waiting_;
  TaskGroup& background_;
};

}  // namespace mayfly::agent
