// Takes the agent's connections, each on a thread of its own.
#pragma once

#include <atomic>
#include <functional>

#include "base/fd.h"

namespace mayfly::rootfs {

/// Idle threads all wait for the next connection, and the kernel wakes only the one that came last.
/// That one serves it, so a restored VM's call starts no thread and is not handed over.
class Listener {
 public:
  /// `serve` must not throw.
  explicit Listener(std::function<void(base::Fd)> serve);

 private:
  void add_thread();
  void take_turns();
  void arm(int operation);

  std::function<void(base::Fd)> serve_;
  base::Fd socket_;
  base::Fd epoll_;
  std::atomic<int> idle_threads_ = 0;
};

}  // namespace mayfly::rootfs
