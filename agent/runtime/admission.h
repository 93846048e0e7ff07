// Decides when a VM may start: in order of arrival, while the VMs' RAM fits the host's budget.
// It only counts and waits, and does no I/O.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>

#include "agent/async/task.h"
#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {

class Admission {
 public:
  static constexpr std::size_t kMaxWaiting = 256;

  struct Release {
    std::uint64_t bytes;

    void operator()(Admission* admission) const {
      admission->reserved_ -= bytes;
      admission->wake_first();
    }
  };
  /// Counts against the budget until it is dropped.
  using Reservation = std::unique_ptr<Admission, Release>;

  Admission(std::uint64_t budget, std::chrono::seconds max_wait)
      : budget_(budget), max_wait_(max_wait) {}

  /// Throws kBusy if too many are waiting, or once `max_wait` has passed since `asked_at`.
  Task<Reservation> reserve(std::uint64_t bytes, Clock::time_point asked_at = Clock::now()) {
    if (queue_.empty() && fits(bytes)) {
      co_return reserve_now(bytes);
    }
    if (queue_.size() >= kMaxWaiting) {
      base::fail(base::ErrorKind::kBusy, "the host is full, and {} calls are waiting. Try again",
                 kMaxWaiting);
    }
    const auto place = queue_.emplace(queue_.end());
    const base::ScopeExit leave([this, place] {
      queue_.erase(place);
      wake_first();
    });
    const Clock::time_point give_up = asked_at + max_wait_;
    while (place != queue_.begin() || !fits(bytes)) {
      if (Clock::now() >= give_up) {
        base::fail(base::ErrorKind::kBusy, "the host had no room for a VM for {} s. Try again",
                   max_wait_.count());
      }
      co_await within(give_up - Clock::now(), place->wait());
    }
    co_return reserve_now(bytes);
  }

  /// For a VM that exists already. It does not wait, and may exceed the budget.
  Reservation reserve_now(std::uint64_t bytes) {
    reserved_ += bytes;
    return {this, Release{bytes}};
  }

  std::uint64_t budget() const { return budget_; }
  std::uint64_t reserved() const { return reserved_; }
  std::uint64_t available() const { return budget_ - std::min(reserved_, budget_); }
  std::size_t waiting() const { return queue_.size(); }

 private:
  /// A VM that is larger than the whole budget may still run alone.
  bool fits(std::uint64_t bytes) const { return reserved_ == 0 || reserved_ + bytes <= budget_; }

  void wake_first() {
    if (!queue_.empty()) {
      queue_.front().notify();
    }
  }

  std::uint64_t budget_;
  std::chrono::seconds max_wait_;
  std::uint64_t reserved_ = 0;
  std::list<Signal> queue_;
};

}  // namespace mayfly::agent
