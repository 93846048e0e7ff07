// What must still be done when a signal ends the process, and no destructor runs.
#pragma once

#include <functional>

namespace mayfly::api::cli {

/// While one lives, a fatal signal runs its action first, which must be safe in a signal handler.
/// There is one at a time.
class OnFatalSignal {
 public:
  explicit OnFatalSignal(std::function<void()> action);
  OnFatalSignal(const OnFatalSignal&) = delete;
  ~OnFatalSignal();

 private:
  std::function<void()> action_;
};

}  // namespace mayfly::api::cli
