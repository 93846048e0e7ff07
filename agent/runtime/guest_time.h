// Time as it is held against a guest: it stands still while we hold the VM for a save.
#pragma once

#include <functional>

#include "agent/async/task.h"

namespace mayfly::agent {

using GuestClock = std::function<Clock::time_point()>;

/// A Deadline on such a clock. At first it is never.
class GuestDeadline {
 public:
  explicit GuestDeadline(GuestClock now) : now_(std::move(now)) {}

  void set(Clock::duration from_now) {
    due_ = now_() + std::min<Clock::duration>(from_now, kNever);
    timer_.set(left());
  }
  void clear() { set(kNever); }
  Clock::duration left() const { return due_ - now_(); }

  Task<> passed() {
    co_await timer_.passed();
    while (left().count() > 0) {
      timer_.set(std::max<Clock::duration>(left(), std::chrono::milliseconds(50)));
      co_await timer_.passed();
    }
  }

 private:
  static constexpr std::chrono::years kNever{100};

  GuestClock now_;
  Clock::time_point due_ = now_() + kNever;
  Deadline timer_;
};

}  // namespace mayfly::agent
