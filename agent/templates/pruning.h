// Keeps the cache small, without taking anything from the agents and builds that share it.
//
// A file lock is not visible inside an emulated host, but a folder's time is. So each process that
// uses the cache records when it began, and updates the time of each entry that it uses. An entry
// stays if it has been used since the oldest of the living processes began.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/store/folders.h"
#include "agent/store/host_disk.h"

namespace mayfly::agent {

/// Counts this process among the cache's users, from the first call until it ends.
void join_cache_users();

/// Call this before checking whether the entry exists, so that it cannot be pruned in between.
void mark_used(const Path& entry);

/// Why an entry may be removed. Entries are removed in this order.
enum class Staleness : std::uint8_t {
  kAbandoned,  ///< A draft that nobody works on.
  kOutdated,   ///< From another release, or a bake that a later one has replaced.
  kUnused,     ///< The latest bake of its kind, which goes only to meet the limit.
};

struct Pruned {
  struct Entry {
    /// Relative to the cache.
    std::string name;
    Staleness staleness;
    std::uint64_t bytes = 0;
  };
  std::vector<Entry> removed;
  /// More than the limit, if that much is needed.
  std::uint64_t bytes_left = 0;
};

enum class Pruning : std::uint8_t { kToLimit, kAllStale };

/// Removes the least recently used first. This release's kernels and images always stay.
Pruned prune_cache(std::uint64_t limit_bytes, Pruning extent);

/// What the state folder and the cache take, and what pruning all that is stale would free.
/// walk_folders() explains `built_in`.
Task<HostDisk> measure_host_disk(Path state_folder, const char* built_in,
                                 std::uint64_t limit_bytes);

/// Prunes to the limit now and every few minutes, until it is cancelled.
Task<> keep_cache_within(std::uint64_t limit_bytes);

}  // namespace mayfly::agent
