// A program that mayfly-guest has started, in a cgroup and a session of its own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/fd.h"
#include "rootfs/guest/cgroup.h"
#include "rootfs/guest/command.h"
#include "rootfs/guest/confinement.h"
#include "rootfs/guest/leftovers.h"
#include "rootfs/guest/reaper.h"

namespace mayfly::rootfs {

/// What all processes have in common. Any thread may use any of it.
struct System {
  Reaper reaper;
  CgroupTree cgroups;
  Leftovers leftovers;
  Confinement confinement;
};

class Process {
 public:
  /// Our ends of the program's descriptors. All are non-blocking. A terminal is both `input` and
  /// `output`.
  struct Streams {
    base::Fd input;
    base::Fd output;
    base::Fd errors;
    base::Fd channel;
  };

  /// Waits for as long as code is frozen.
  Process(const Command& command, System& system);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Kills every descendant too, unless they have been spared.
  ~Process();

  void spare_descendants() { spares_descendants_ = true; }

  /// Returns once it has gone, with every descendant.
  void kill() const;

  /// Its whole process group.
  void signal(int number);

  pid_t id() { return watch_.id(); }
  Streams& streams() { return streams_; }
  Cgroup& cgroup() { return *cgroup_; }
  bool has_terminal() const { return has_terminal_; }

  /// What has been read from the channel, and not yet used.
  protocol::FrameReader& reports() { return reports_; }

  /// Becomes readable once the exit code is known.
  const base::Fd& ended() const { return watch_.ended(); }
  std::optional<std::uint8_t> exit_code() const { return watch_.exit_code(); }

 private:
  /// Returns the program's ends.
  Streams open_streams(const Command& command);

  System& system_;
  std::unique_ptr<Cgroup> cgroup_;
  Reaper::Watch watch_;
  Streams streams_;
  protocol::FrameReader reports_;
  bool has_terminal_;
  bool spares_descendants_ = false;
};

}  // namespace mayfly::rootfs
