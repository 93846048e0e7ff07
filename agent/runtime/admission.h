// Decides when a VM may start: in order of arrival, while the VMs' RAM fits the host's budget.
// It only counts and waits, and does no I/O.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>

#include "agent/async/task.h"

namespace mayfly::agent {

class Admission {
 public:
  static constexpr std::size_t kMaxWaiting = 256;

  struct Release {
    std::uint64_t bytes;
    void operator()(Admission* admission) const;
  };
  /// Counts against the budget until it is dropped.
  using Reservation = std::unique_ptr<Admission, Release>;

  Admission(std::uint64_t budget, std::chrono::seconds max_wait)
      : budget_(budget), max_wait_(max_wait) {}

  /// Throws kBusy if too many are waiting, or once `max_wait` has passed since `asked_at`.
  Task<Reservation> reserve(std::uint64_t bytes, Clock::time_point asked_at = Clock::now());

  /// For a VM that exists already. It does not wait, and may exceed the budget.
  Reservation reserve_now(std::uint64_t bytes);

  std::uint64_t budget() const { return budget_; }
  std::uint64_t reserved() const { return reserved_; }
  std::uint64_t available() const { return budget_ - std::min(reserved_, budget_); }
  std::size_t waiting() const { return queue_.size(); }

 private:
  bool fits(std::uint64_t bytes) const;
  void wake_first();

  std::uint64_t budget_;
  std::chrono::seconds max_wait_;
  std::uint64_t reserved_ = 0;
  std::list<Signal> queue_;
};

}  // namespace mayfly::agent
