// Lets an ordinary test function drive the event loop, on a clock that moves only when told to.
//
// The functions here need a FakeTime to be alive, and must not be called from a task.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

#include "agent/async/task.h"

namespace mayfly::agent {

/// Clock stands still for as long as any of these exists. Every FakeSpawner has one.
class FakeTime {
 public:
  FakeTime();
  FakeTime(const FakeTime&) = delete;
  ~FakeTime();
};

/// Runs one handler. Returns false if there is none until time passes.
bool step();

/// Runs all that can run without time passing.
void settle();

/// Lets time pass. Each timer fires at its own time, and the loop settles after each.
void advance(Clock::duration duration);

/// Runs the loop, and skips to the next timer whenever it is idle. Throws std::logic_error if the
/// condition is still false after an hour of that.
void run_until(const std::function<bool()>& condition);

/// A task that runs whenever the loop is driven.
class StartedTask {
 public:
  explicit StartedTask(Task<> task);

  bool is_done() const;
  Task<> until_done() const;
  void cancel() const;
  /// Runs the loop as run_until() does. Throws what the task threw.
  void get() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

template <typename T>
Task<> store_result(Task<T> task, std::optional<T>& result) {
  result.emplace(co_await std::move(task));
}

/// Runs the task to its end, as run_until() does.
template <typename T>
T await(Task<T> task) {
  if constexpr (std::is_void_v<T>) {
    StartedTask(std::move(task)).get();
  } else {
    std::optional<T> result;
    StartedTask(store_result(std::move(task), result)).get();
    return *std::move(result);
  }
}

}  // namespace mayfly::agent
