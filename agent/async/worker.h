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
  /// With more than one, a thread is started only when a job finds none idle.
  explicit Worker(std::size_t most_threads = 1);
  /// Waits for the jobs that are left.
  ~Worker();

  /// Jobs start in the order they were awaited, so with one thread they run one at a time. A job
  /// cannot be cancelled, so it may use the caller's variables. What it throws is thrown here.
  Task<> run(std::function<void()> job);

  /// The same for a job that nobody waits for, and that must not throw.
  void post(std::move_only_function<void()> job);

  /// Waits for the jobs that are left, and ends the threads. A later job starts one again.
  void end_threads();

  /// How many jobs of all workers have yet to finish. Tests use it to tell that the loop is idle.
  static int unfinished_jobs();

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

/// Has at most 32 threads, however many sandboxes are being saved. run_loop() ends them.
Worker& shared_worker();

/// For a job that waits for the disk, and need not keep its place among other jobs.
inline Task<> run_blocking(std::function<void()> job) {
  return shared_worker().run(std::move(job));
}

/// Work on fewer bytes is not worth starting a thread for.
inline constexpr std::size_t kMaxBytesOnLoop = 65536;

/// Runs `job`, whose time grows with `bytes`: at once if they are few, and otherwise on a thread of
/// the tenant's, so that a job waits only for the same tenant's. As with a Worker, the job may use
/// the caller's variables, and what it throws is thrown here.
Task<> run_off_loop(std::string tenant, std::size_t bytes, std::function<void()> job);

}  // namespace mayfly::agent
