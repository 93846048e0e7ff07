// A thread for work that would block the loop, such as waiting for the disk.
#pragma once

#include <functional>
#include <memory>

#include "agent/async/task.h"

namespace mayfly::agent {

class Worker {
 public:
  Worker();
  ~Worker();

  /// Jobs run one at a time, in the order they were awaited. A job cannot be cancelled, so it may
  /// use the caller's variables. What it throws is thrown here.
  Task<> run(std::function<void()> job);

  /// The same for a job that nobody waits for, and that must not throw.
  void post(std::move_only_function<void()> job);

  /// How many jobs of all workers are being awaited and have yet to finish. Tests use it to tell
  /// that the loop is idle.
  static int unfinished_jobs();

 private:
  struct Thread;
  std::unique_ptr<Thread> thread_;
};

}  // namespace mayfly::agent
