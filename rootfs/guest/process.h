// A program that mayfly-guest has started, in a cgroup and a session of its own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/fd.h"
#include "rootfs/guest/cgroup.h"
#include "rootfs/guest/command.h"
#include "rootfs/guest/reaper.h"

namespace mayfly::rootfs {

/// The descriptor on which a program finds its channel: the last that needs no larger table.
inline constexpr int kChannelFd = 63;

/// The path of a program in kSearchPath.
std::optional<std::string> find_program(const std::string& name);

class Process {
 public:
  /// Our ends of the program's descriptors. All are non-blocking.
  struct Streams {
    base::Fd input;
    base::Fd output;
    base::Fd errors;
    base::Fd channel;
  };

  enum class Channel : std::uint8_t { kNone, kOpen };

  Process(const Command& command, Channel channel, std::unique_ptr<Cgroup> cgroup, Reaper& reaper);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Kills every descendant too.
  ~Process();

  Streams& streams() { return streams_; }
  const Cgroup& cgroup() const { return *cgroup_; }

  /// Known once the reaper has collected it.
  std::optional<std::uint8_t> exit_code() const { return reaper_.exit_code(id_); }

 private:
  std::unique_ptr<Cgroup> cgroup_;
  Reaper& reaper_;
  Streams streams_;
  pid_t id_ = 0;
};

}  // namespace mayfly::rootfs
