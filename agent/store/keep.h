// Gives a file in the cache a second home with the state, so that clearing the cache loses nothing.
#pragma once

#include <functional>

#include "agent/async/task.h"
#include "agent/store/checksums.h"
#include "agent/store/folders.h"

namespace mayfly::agent {

/// Links it, or across file systems copies it with its holes. `kept` is then whole and durable, and
/// if it existed, it is left alone. Its folder also sees a draft, "<kept>.draft".
Task<> keep_file(Path cached, Path kept);

/// The jobs that go through whole files of the cache and their copies. The emulated host has them
/// done on the real machine, where reading is fast and holes can be skipped.
struct Keeper {
  std::function<Task<>(Path cached, Path kept)> keep = keep_file;
  Checksummer checksum = compute_checksum;
};

}  // namespace mayfly::agent
