// What must still be done when a signal ends the process, and no destructor runs.
#pragma once

#include <functional>

namespace mayfly::api::cli {

/// While one lives, a fatal signal runs its action first, which must be safe in a signal handler.
/// There is one at a time.
class LastAct {
 public:
  explicit LastAct(std::function<void()> action);
  LastAct(const LastAct&) = delete;
  ~LastAct();

 private:
  std::function<void()> action_;
};

}  // namespace mayfly::api::cli
