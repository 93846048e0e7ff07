// Copies files from the cache to the state folder, so that clearing the cache loses nothing.
#pragma once

#include <functional>

#include "agent/async/task.h"
#include "agent/store/checksums.h"
#include "agent/store/folders.h"

namespace mayfly::agent {

/// Makes a hard link, or across file systems a sparse copy. `target` is then complete and durable.
/// An existing one is left alone. The work is done under the name "<target>.draft".
Task<> link_or_copy(Path source, Path target);

/// The jobs that read whole files of the cache and their copies. The emulated host has them done on
/// the real machine, where reading is fast and holes can be skipped.
struct FileJobs {
  std::function<Task<>(Path source, Path target)> copy = link_or_copy;
  Checksummer checksum = compute_checksum;
};

}  // namespace mayfly::agent
