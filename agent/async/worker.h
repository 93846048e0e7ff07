// Threads for work that would block the loop: waiting for the disk, or work whose size a client
// chooses.
#pragma once

#include <functional>
#include <memory>
#include <string>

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

/// Work on fewer bytes is not worth starting a thread for.
inline constexpr std::size_t kMaxBytesOnLoop = 65536;

/// Runs `job`, whose time grows with `bytes`: at once if they are few, and otherwise on a thread of
/// the tenant's, so that a job waits only for the same tenant's. As with a Worker, the job may use
/// the caller's variables, and what it throws is thrown here.
Task<> run_off_loop(std::string tenant, std::size_t bytes, std::function<void()> job);

}  // namespace mayfly::agent
