// A slow task whose result several requests wait for, and which is then kept. The task goes on if
// they give up, so a client that has timed out finds it done when it tries again.
#pragma once

#include <functional>
#include <memory>

#include "agent/async/failure.h"
#include "agent/async/task_group.h"

namespace mayfly::agent::hosting {

template <typename T>
class SharedTask {
 public:
  using Ref = std::shared_ptr<T>;
  using Make = std::function<Task<Ref>()>;

  /// Starts `make` unless it is running or has succeeded. A failure reaches only those who waited
  /// for it.
  Task<Ref> get(TaskGroup& background, Make make) {
    if (!state_ || state_->failure) {
      state_ = std::make_shared<State>();
      background.start(fill(state_, std::move(make)));
    }
    return wait_for(state_);
  }

  /// Null until the task has succeeded.
  Ref peek() const { return state_ ? state_->made : nullptr; }
  bool is_running() const { return state_ && !state_->made && !state_->failure; }

  void reset() { state_.reset(); }

 private:
  struct State {
    Ref made;
    Failure failure;
    Signal changed;
  };

  static Task<> fill(std::shared_ptr<State> state, Make make) {
    co_await attempt(into(state->made, make()), state->failure);
    state->changed.notify();
  }

  static Task<Ref> wait_for(std::shared_ptr<State> state) {
    while (!state->made) {
      rethrow(state->failure);
      co_await state->changed.wait();
    }
    co_return state->made;
  }

  std::shared_ptr<State> state_;
};

}  // namespace mayfly::agent::hosting
