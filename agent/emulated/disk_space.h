// Keeps the emulated host's file system undamaged when the real disk fills up.
//
// Its disk is a sparse file that claims far more room than there may be. If QEMU passed ENOSPC on,
// the file system inside would see an I/O error, long after it had accepted the data. So that file
// system is only allowed as much as is really free, and refuses writes as a full disk does. If
// something else takes the room that was counted on, QEMU stops the machine until there is some.
#pragma once

#include <cstdint>

#include "agent/net/stream.h"
#include "agent/store/folders.h"

namespace mayfly::agent::emulated {

/// Inside: starts a thread that follows the free space where `share` is. It also sets the clock,
/// which stands still while the machine is stopped.
void follow_real_machine(const Path& share);

/// Outside: lets a stopped machine go on, with room that was put aside for that.
class DiskReserve {
 public:
  DiskReserve(base::Fd monitor, Path state_folder);

  /// Runs until it is cancelled.
  Task<> run() { return both(watch_monitor(), keep_filled()); }

  /// Whether the reserve is used up, and the machine is waiting.
  bool is_exhausted() const { return is_exhausted_; }

  /// Answers an HTTP client with 503 while the machine is stopped.
  static Task<> reject_client(Stream client);

 private:
  Task<> watch_monitor();
  Task<> make_room();
  Task<> keep_filled();

  Stream monitor_;
  Path folder_;
  base::Fd file_;
  std::uint64_t bytes_ = 0;
  bool is_exhausted_ = false;
};

}  // namespace mayfly::agent::emulated
