// The time that counts against timeouts. It stands still while code is frozen.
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
};

/// One poll, which may return before the deadline with nothing ready.
void poll_until(CodeClock::Time deadline, std::span<pollfd> polled);

}  // namespace mayfly::rootfs
