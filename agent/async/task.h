// Coroutines on the agent's one thread, and the ways to combine them.
//
// Cancelling a task makes the co_await that it is waiting at throw, so destructors clean up.
#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/io_context.hpp>

#include "agent/async/clock.h"

namespace mayfly::agent {

namespace asio = boost::asio;

template <typename T = void>
using Task = asio::awaitable<T>;

using Timer = asio::basic_waitable_timer<Clock, Clock>;

/// The process's event loop.
asio::io_context& loop();

/// Runs the loop until the task, and every other task on the loop, has ended.
void run_loop(Task<> task);

/// Runs both until one ends, cancels the other and waits for it. Throws what the first one threw.
Task<> first_of(Task<> one, Task<> other);

/// Runs both to their end. If one throws, the other is cancelled.
Task<> both(Task<> one, Task<> other);

/// Whether the task ended in time. If not, it is cancelled.
Task<bool> within(Clock::duration limit, Task<> task);

/// Runs the task to its end even if the caller is cancelled, which then takes effect afterwards.
Task<> uninterrupted(Task<> task);

/// Stores a task's result, for the functions above, which take only tasks that have none.
template <typename Result, typename T>
Task<> into(Result& result, Task<T> task) {
  result = co_await std::move(task);
}

Task<> sleep_for(Clock::duration duration);
Task<> until_cancelled();

/// Wakes tasks that wait for a condition: `while (!ready) co_await changed.wait();`
class Signal {
 public:
  Task<> wait();
  void notify() { timer_.cancel(); }

 private:
  Timer timer_{loop(), Clock::time_point::max()};
};

/// A mutex that suspends the task instead of blocking the thread.
class AsyncMutex {
 public:
  struct Unlock {
    void operator()(AsyncMutex* mutex) const;
  };
  using Lock = std::unique_ptr<AsyncMutex, Unlock>;

  Task<Lock> lock();

 private:
  bool locked_ = false;
  Signal unlocked_;
};

/// A point in time that can be moved while a task waits for it. It starts unset.
class Deadline {
 public:
  void set(Clock::duration from_now) { timer_.expires_after(from_now); }
  Clock::duration left() const { return timer_.expiry() - Clock::now(); }
  void clear() { timer_.expires_at(Clock::time_point::max()); }

  Task<> passed();

 private:
  Timer timer_{loop(), Clock::time_point::max()};
};

}  // namespace mayfly::agent
