// Starts mayfly-vmm processes while their RAM fits the budget. Off the call's path it reaps them,
// and readies the next.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "agent/runtime/pool.h"
#include "agent/runtime/vmm.h"
#include "agent/store/folders.h"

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

  Launcher(Spawner& spawner, std::uint64_t memory_budget, std::chrono::seconds max_wait,
           std::size_t pool_depth, TaskGroup& background);

  Spawner& spawner() const { return spawner_; }
  /// The VMMs that serve nobody yet.
  std::size_t idle_vmms() const { return pool_.size() + (blank_ ? 1 : 0); }
  Pool& pool() { return pool_; }
  std::size_t waiting() const { return waiting_.size(); }
  std::uint64_t memory_budget() const { return memory_budget_; }
  std::uint64_t memory_in_use() const { return memory_in_use_; }

  /// Calls are served in the order they came. Throws kBusy if too many wait, or for too long.
  Task<Handle> launch(std::uint32_t vcpus, std::uint64_t memory_bytes,
                      Clock::time_point asked_at = Clock::now());

  /// The same, but starts a new process even if a blank one waits.
  Task<Handle> launch_new(std::uint32_t vcpus, std::uint64_t memory_bytes);

  /// A VM from the pool, or null.
  Handle take_ready(Standby kind);

  /// Takes on a VMM that an earlier agent started, whether or not it fits the budget.
  Handle adopt(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes);

 private:
  std::unique_ptr<Vmm> start_blank();
  /// Uses `blank` unless it is null or has ended.
  std::unique_ptr<Vmm> assign(std::unique_ptr<Vmm> blank, std::uint32_t vcpus,
                              std::uint64_t memory_bytes);
  void restock();
  std::uint64_t room() const { return memory_budget_ - std::min(memory_in_use_, memory_budget_); }
  Task<> wait_for_room(std::uint64_t memory_bytes, Clock::time_point give_up);
  Task<> reap(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes);
  bool has_room(std::uint64_t memory_bytes) const;
  void wake_first();

  Spawner& spawner_;
  /// Started between calls, so that the next does not wait for a process and its jail.
  std::unique_ptr<Vmm> blank_;
  /// It has only the room that nothing else wants.
  Pool pool_;
  std::uint64_t memory_budget_;
  std::chrono::seconds max_wait_;
  std::uint64_t memory_in_use_ = 0;
  std::list<Signal> waiting_;
  TaskGroup& background_;
};

}  // namespace mayfly::agent
