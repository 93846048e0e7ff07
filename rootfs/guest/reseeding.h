// Tells processes of a fork, through the page that each reseeder maps. The other side of this is
// rootfs/interpreter/forks.py and rootfs/reseeders/addon.c.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.h"

namespace mayfly::rootfs {

/// Those of the cgroups beneath it too.
std::vector<pid_t> processes_in(const base::Fd& cgroup);

/// One process's reseeding. A process may end at any time, which is no error.
class Reseeding {
 public:
  /// Counts a fork in the process's pages, and sends the signal that they ask for. A process
  /// without a reseeder is left alone.
  explicit Reseeding(pid_t process);

  /// Python reseeds before its main thread does anything else, so only other threads could be
  /// ahead of it.
  bool has_other_threads() const { return threads_ > 1; }

  /// Returns whether it is done. Gives up on a main thread that is stuck outside Python.
  bool wait() const;

  const std::string& name() const { return name_; }
  bool has_reseeder() const { return !pages_.empty(); }
  bool has_other_node_addon() const { return has_other_node_addon_; }

  /// Whether it has ever drawn a random number. Python knows only if it was started to be parked.
  bool has_drawn() const;

 private:
  struct Page {
    std::uint64_t magic;
    /// Zero if the process looks at `forks` by itself.
    std::uint32_t signal;
    std::uint32_t forks;
    /// The values of `forks` for which the signal's handler has begun, and has ended.
    std::uint32_t begun;
    std::uint32_t done;
    std::uint32_t has_drawn;
  };

  /// All zero if it cannot be read.
  Page read(std::uint64_t address) const;
  void find_pages();
  void announce();

  pid_t process_;
  base::Fd memory_;
  std::string name_;
  std::uint64_t threads_ = 0;
  std::vector<std::uint64_t> pages_;
  bool has_other_node_addon_ = false;
  std::chrono::steady_clock::time_point announced_at_;
};

}  // namespace mayfly::rootfs
