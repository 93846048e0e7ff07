// Holds one program and all its descendants, so that they can be killed together and cannot starve
// mayfly-guest of memory, processes or CPU.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.h"

namespace mayfly::rootfs {

class Cgroup {
 public:
  Cgroup();
  Cgroup(const Cgroup&) = delete;
  Cgroup& operator=(const Cgroup&) = delete;
  ~Cgroup();

  const base::Fd& folder() const { return folder_; }

  void kill() const;

  /// A sentence for each limit that the processes have run into.
  std::vector<std::string> limits_met() const;

 private:
  void set(const char* file, std::string_view value) const;

  std::string path_;
  std::uint64_t memory_limit_;
  base::Fd folder_;
  base::Fd memory_events_;
  base::Fd process_events_;
};

}  // namespace mayfly::rootfs
