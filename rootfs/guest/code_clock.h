// The time that counts against timeouts. It stands still while code is frozen, and is set back
// after the host has held the guest.
#pragma once

#include <poll.h>

#include <chrono>
#include <span>

namespace mayfly::rootfs {

struct CodeClock {
  using Time = std::chrono::steady_clock::time_point;

  static Time now();

  /// A deadline, which stays within the clock's range however long the wait.
  static Time after(std::chrono::milliseconds wait);

  /// Either may be called twice.
  static void stop();
  static void resume();

  static void set_back(std::chrono::milliseconds time);
};

/// One poll, which may return before the deadline with nothing ready.
void poll_until(CodeClock::Time deadline, std::span<pollfd> polled);

}  // namespace mayfly::rootfs
