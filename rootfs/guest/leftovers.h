// Looks after processes that nobody listens to. Their output is dropped, so that they neither block
// nor die of a broken pipe, and their cgroup is removed once the last has ended.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "base/fd.h"
#include "rootfs/guest/cgroup.h"

namespace mayfly::rootfs {

class Leftovers {
 public:
  using Id = std::uint64_t;

  /// Non-blocking. Either may be closed.
  using Outputs = std::array<base::Fd, 2>;

  Leftovers();

  /// A cgroup that runs into the limit on processes from now on is killed, as a fork bomb.
  Id adopt(Outputs outputs, std::unique_ptr<Cgroup> cgroup = nullptr);

  /// Gives back outputs that came without a cgroup, less what they hold by now.
  Outputs reclaim(Id id);

  /// Whether a fork bomb has been killed since the last call.
  bool killed_a_bomb();

  [[noreturn]] void tend_forever();

 private:
  struct Leftover {
    Outputs outputs;
    std::unique_ptr<Cgroup> cgroup;
    bool is_killed = false;
  };

  /// Returns whether anything is left.
  bool tend(Leftover& leftover);

  void watch(const base::Fd& fd, std::uint32_t events, Id id);
  void unwatch(const base::Fd& fd);

  base::Fd epoll_;
  std::mutex mutex_;
  std::map<Id, Leftover> leftovers_;
  Id last_id_ = 0;
  bool killed_a_bomb_ = false;
};

}  // namespace mayfly::rootfs
