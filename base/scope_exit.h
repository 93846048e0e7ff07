// Undoes something when a scope ends, however it ends.
#pragma once

#include <utility>

namespace mayfly::base {

template <typename Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

}  // namespace mayfly::base
