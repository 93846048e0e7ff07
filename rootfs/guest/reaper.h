// Collects every process that ends, since orphans become PID 1's children too.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>

#include "base/fd.h"

namespace mayfly::rootfs {

class Reaper {
 public:
  /// Blocks SIGCHLD.
  Reaper();

  /// Becomes readable when there is something to reap.
  int fd() const { return signals_.get(); }
  void reap();

  void watch(pid_t child) { watched_[child].reset(); }
  void forget(pid_t child) { watched_.erase(child); }

  /// How a watched child ended, as a shell reports it.
  std::optional<std::uint8_t> exit_code(pid_t child) const { return watched_.at(child); }

 private:
  base::Fd signals_;
  std::map<pid_t, std::optional<std::uint8_t>> watched_;
};

}  // namespace mayfly::rootfs
