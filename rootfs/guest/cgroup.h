// Holds code, so that it can be killed and frozen, and cannot starve mayfly-guest or other code of
// memory, processes or CPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/fd.h"

namespace mayfly::rootfs {

class Cgroup;

/// The parent of every Cgroup, with the limits on all code together.
class CgroupTree {
 public:
  CgroupTree();

  std::unique_ptr<Cgroup> add();

  const base::Fd& folder() const { return folder_; }

  /// Does the work of the next add() now.
  void keep_spare();

  /// Returns once every process has stopped, and so has the CodeClock. Throws, and thaws, if one
  /// will not.
  void freeze();

  /// Never waits, and does nothing unless frozen.
  void thaw();

 private:
  friend class Cgroup;

  std::uint64_t available_memory() const;

  base::Fd folder_;
  base::Fd memory_table_;
  base::Fd process_events_;
  std::uint64_t reserved_memory_;
  std::uint64_t memory_limit_;
  std::atomic<std::uint64_t> added_ = 0;

  std::mutex mutex_;
  std::unique_ptr<Cgroup> spare_;
  bool frozen_ = false;
};

/// One program and all its descendants.
class Cgroup {
 public:
  explicit Cgroup(CgroupTree& tree);
  Cgroup(const Cgroup&) = delete;
  Cgroup& operator=(const Cgroup&) = delete;

  /// Removes it if it is empty.
  ~Cgroup();

  const base::Fd& folder() const { return folder_; }

  void kill() const;

  /// Gives up after a while on a process that is stuck in the kernel.
  void wait_until_empty() const;

  bool is_empty() const;
  bool met_process_limit() const;

  /// These raise POLLPRI when the two answers above may have changed, until they are asked again.
  const base::Fd& events() const { return events_; }
  const base::Fd& process_events() const { return process_events_; }

  /// A sentence for each limit that the processes have run into since the last call.
  std::vector<std::string> limits_met();

 private:
  const CgroupTree& tree_;
  std::string name_;
  std::uint64_t memory_limit_;
  base::Fd folder_;
  base::Fd events_;
  base::Fd memory_events_;
  base::Fd process_events_;

  std::uint64_t kills_seen_ = 0;
  std::uint64_t refusals_seen_ = 0;
  std::uint64_t tree_refusals_seen_;
};

/// For a command, and for all code together. Threads count too.
inline constexpr int kMaxTasks = 1024;
inline constexpr int kMaxTasksInAll = 4096;

}  // namespace mayfly::rootfs
