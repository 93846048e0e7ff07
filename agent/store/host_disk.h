// How much of the host's disk mayfly's files take. Sizes count blocks, because layers have holes.
#pragma once

#include <cstdint>

#include "agent/store/folders.h"

namespace mayfly::agent {

/// Zero if there is no such file.
std::uint64_t space_of_file(const Path& file);

/// A file with several links counts once, in the first of these sizes that could include it.
struct HostDisk {
  std::uint64_t audit_bytes = 0;
  /// The state folder's copies of built-in templates.
  std::uint64_t built_in_bytes = 0;
  std::uint64_t cache_bytes = 0;
  /// The rest of the state folder, with the layers, or the emulated host's disk that holds them.
  std::uint64_t state_bytes = 0;
  /// The part of the cache that `mayfly prune` would free.
  std::uint64_t prunable_bytes = 0;
  /// On the state folder's file system.
  std::uint64_t free_bytes = 0;
};

/// Blocks while it walks the state folder and the cache. `built_in` is the name of the subfolder
/// with the copies. It leaves `prunable_bytes` to the caller.
HostDisk walk_folders(const Path& state_folder, const char* built_in);

}  // namespace mayfly::agent
