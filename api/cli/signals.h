// Two ways to clean up when a signal ends the process, which would run no destructor.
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

/// While one lives, SIGINT or SIGTERM only runs `notify`, which must be safe in a signal handler.
/// The destructor then lets the signal take effect. A second signal ends the process at once.
class PostponedSignals {
 public:
  explicit PostponedSignals(void (*notify)() = [] {});
  PostponedSignals(const PostponedSignals&) = delete;
  ~PostponedSignals();

  static bool is_pending();
};

}  // namespace mayfly::api::cli
