// Threads for connections whose traffic would keep the main loop busy. Each runs a loop of its own.
//
// On such a thread loop() is that thread's, so streams, timers and signals work as they do
// anywhere. They belong to the loop on which they were made, and only descriptors may cross.
#pragma once

#include <functional>

#include "agent/async/task.h"

namespace mayfly::agent {

/// Make one at most, on the main loop's thread. It must outlive the tasks that it runs. A thread
/// starts only once the others have work.
class IoThreads {
 public:
  /// By default there is one for every two CPUs that the process may use, up to kMaxThreads. So a
  /// host with one CPU has none, and pays for no hand-over.
  explicit IoThreads(unsigned count = default_count());
  IoThreads(const IoThreads&) = delete;
  ~IoThreads();

  static constexpr unsigned kMaxThreads = 16;

 private:
  static unsigned default_count();
};

/// Calls `make` on the I/O thread that has the fewest tasks, and runs its task there. With no such
/// threads, both happen on the main loop, from which this is called.
///
/// Cancelling the caller cancels the task and waits for it, so the task may use the caller's
/// variables. What it throws is thrown here.
Task<> on_io_thread(std::function<Task<>()> make);

/// The same in the other direction, for a task that may be on an I/O thread.
Task<> on_main_loop(std::function<Task<>()> make);

/// Has the main loop call `job`, which must not throw: at once if the caller is on that loop, and
/// otherwise before the on_io_thread() of the calling task returns.
void tell_main_loop(std::function<void()> job);

/// Waits until every I/O thread has acted on what it had read when this was called.
Task<> until_io_threads_catch_up();

/// For loop(). It is null on any other thread.
asio::io_context* loop_of_io_thread();

}  // namespace mayfly::agent
