// Time as it is held against a guest: it stands still while we hold the VM, for a save or for
// lack of memory.
#pragma once

#include <functional>
#include <optional>

#include "agent/async/task.h"

namespace mayfly::agent {

using GuestClock = std::function<Clock::time_point()>;

/// Adds up the time for which it is on.
class TimeTally {
 public:
  void turn(bool on) {
    sum_ = total();
    since_ = on ? std::optional(Clock::now()) : std::nullopt;
  }
  Clock::duration total(Clock::time_point now = Clock::now()) const {
    return sum_ + (now - since_.value_or(now));
  }

 private:
  Clock::duration sum_{};
  std::optional<Clock::time_point> since_;
};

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
