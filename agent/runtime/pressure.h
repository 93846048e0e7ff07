// Makes room when the VMs near their budget, so that the OOM killer never has to. In this order, it
//
//   1. drops the pool;
//   2. pauses idle sandboxes, least recently used first, or spills those that must keep running;
//   3. holds the VMs that outgrow their grants, and spills the largest until the rest fit;
//   4. pauses any sandbox that has no open request;
//   5. lets one held VM go on beyond the budget, as long as the host has the memory.
//
// Memory is taken only from tenants that exceed their share, or whose own VM is waiting for it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "agent/async/task_group.h"
#include "agent/runtime/admission.h"

namespace mayfly::agent {

class Pool;

class Pressure {
 public:
  /// Since the agent started.
  struct Counts {
    std::uint64_t pauses = 0;
    std::uint64_t spills = 0;
    std::uint64_t holds = 0;
  };

  Pressure(Admission& admission, Pool& pool, TaskGroup& background)
      : admission_(admission), pool_(pool), background_(background) {}

  /// Acts on the latest measurements, and does not wait for what it begins.
  void relieve();

  const Counts& counts() const { return counts_; }

 private:
  /// The pauses and spills that are under way, and what they are expected to free.
  struct Freeing {
    std::size_t jobs = 0;
    std::uint64_t bytes = 0;
  };

  std::vector<Account*> extend_or_hold();
  void extend(Account& account);
  void hold(Account& account);
  bool can_overdraw(const Account& account) const;
  void break_deadlock(const std::vector<Account*>& held);

  Freeing freeing() const;
  bool free_some(bool is_freeing);
  bool is_spillable(const Account& account) const;
  Account* largest_spillable() const;
  Account* least_recently_used(bool is_last_resort);
  void begin_pause(Account& account);
  void begin_spill(Account& account);
  Task<> pause(std::shared_ptr<Vm> vm);
  Task<> spill(std::shared_ptr<Vm> vm);

  Admission& admission_;
  Pool& pool_;
  TaskGroup& background_;
  Counts counts_;
  /// A search of all VMs that found nothing is not repeated at once.
  Clock::time_point no_search_before_;
  Clock::time_point no_last_resort_before_;
};

}  // namespace mayfly::agent
