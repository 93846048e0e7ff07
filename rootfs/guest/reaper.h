// Collects every process that ends, since orphans become PID 1's children too.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fd.h"

namespace mayfly::rootfs {

class Reaper {
 public:
  /// Asks for the exit code of a child that is yet to be started.
  class Watch {
   public:
    explicit Watch(Reaper& reaper);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    /// For CLONE_PARENT_SETTID. The kernel fills it in before the child can end, so no lock need be
    /// held while a child starts, which may be frozen half way.
    std::atomic<pid_t>& id() { return id_; }

    /// Becomes readable with the exit code.
    const base::Fd& ended() const { return ended_; }

    /// As a shell reports it.
    std::optional<std::uint8_t> exit_code() const;

   private:
    friend class Reaper;

    Reaper& reaper_;
    std::atomic<pid_t> id_ = 0;
    base::Fd ended_ = base::make_event();
    std::optional<std::uint8_t> exit_code_;
  };

  /// Blocks SIGCHLD, so it has to be made before any thread.
  Reaper();

  [[noreturn]] void reap_forever();

 private:
  void record(pid_t child, int status);

  std::mutex mutex_;
  std::vector<Watch*> watches_;
};

}  // namespace mayfly::rootfs
