#include "agent/templates/pruning.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <limits>
#include <optional>
#include <set>

#include "agent/async/log.h"
#include "agent/async/worker.h"
#include "agent/templates/bake.h"
#include "agent/templates/emulated_hosts.h"
#include "agent/templates/templates.h"
#include "base/error.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

/// Each user locks the byte whose offset is the second at which it began. The lock ends with it.
constexpr const char* kUsersFile = "users.lock";
constexpr std::string_view kPrunedMark = ".pruned";
constexpr std::size_t kHashDigits = 16;
constexpr auto kPruningInterval = 5min;

/// A file's time comes from a coarser clock than ours.
constexpr std::time_t kSlackSeconds = 2;

struct CacheEntry {
  Path path;
  /// Its name without the hash.
  std::string label;
  std::time_t used = 0;
  std::uint64_t bytes = 0;
  /// An entry that has none is never removed.
  std::optional<Staleness> staleness;
};

struct flock range_of_seconds(short type, std::time_t first, std::time_t count) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
}

/// An entry that was used at this time or later may be needed. With no users, none is.
std::time_t needed_since(const base::Fd& users) {
  std::time_t oldest = std::numeric_limits<std::time_t>::max();
  while (oldest > 0) {
    struct flock earlier = range_of_seconds(F_WRLCK, 0, oldest);
    base::check(::fcntl(users.get(), F_OFD_GETLK, &earlier), "cannot see who uses the cache");
    if (earlier.l_type == F_UNLCK) {
      break;
    }
    oldest = earlier.l_start;
  }
  return oldest - kSlackSeconds;
}

/// All zero for a file that is gone.
struct stat link_status(const Path& path) {
  struct stat found{};
  ::lstat(path.c_str(), &found);
  return found;
}

/// Counts blocks, because an image has holes. Ignores errors, because a draft may be changing.
std::uint64_t space_taken_by(const Path& folder,
                             nlink_t max_links = std::numeric_limits<nlink_t>::max()) {
  constexpr std::uint64_t kStatBlockBytes = 512;
  std::uint64_t bytes = 0;
  std::error_code gone;
  for (std::filesystem::recursive_directory_iterator each(folder, gone), end; !gone && each != end;
       each.increment(gone)) {
    const struct stat status = link_status(each->path());
    bytes += status.st_nlink <= max_links ? status.st_blocks * kStatBlockBytes : 0;
  }
  return bytes;
}

/// Returns LABEL for a name that starts with LABEL-HASH or LABEL.draft, and nothing for any other.
std::string label_in(const std::string& name) {
  if (name.ends_with(".draft")) {
    return Path(name).stem();
  }
  const std::string stem = name.substr(0, name.find('.'));
  const std::size_t dash = stem.find_last_not_of("0123456789abcdef");
  const bool has_hash =
      dash != stem.npos && stem[dash] == '-' && stem.size() - dash - 1 == kHashDigits;
  const std::string_view ending = std::string_view(name).substr(stem.size());
  const bool is_ours = ending.empty() || ending == kPrunedMark || ending.starts_with(kDraftMark);
  return has_hash && is_ours ? stem.substr(0, dash) : "";
}

/// The most recently used come first.
std::vector<CacheEntry> entries_in(const Path& folder, bool (*is_known)(const std::string& label)) {
  std::vector<CacheEntry> entries;
  std::error_code missing;
  for (const Path& path : std::filesystem::directory_iterator(folder, missing)) {
    const std::string label = label_in(path.filename());
    const struct stat status = link_status(path);
    if (S_ISDIR(status.st_mode) && is_known(label)) {
      entries.push_back({path, label, status.st_mtime, space_taken_by(path)});
    }
  }
  std::ranges::sort(entries, std::greater(), &CacheEntry::used);
  return entries;
}

std::vector<CacheEntry> outputs_of_recipes() {
  std::set<Path> current = {output_of(guest_kernel_recipe())};
  for (const Recipe& recipe : emulated_host_recipes()) {
    current.insert(output_of(recipe));
  }
  for (const Definition& definition : read_catalog()) {
    current.insert(output_of(image_recipe(definition.name)));
  }
  std::vector<CacheEntry> entries = entries_in(cache_folder(), [](const std::string& label) {
    return label == guest_kernel_recipe().folder ||
           label.starts_with(emulated_host_recipe().folder) || label.starts_with("image-");
  });
  for (CacheEntry& entry : entries) {
    if (entry.path.has_extension()) {
      entry.staleness = Staleness::kAbandoned;
    } else if (!current.contains(entry.path)) {
      entry.staleness = Staleness::kOutdated;
    }
  }
  return entries;
}

/// A bake's name depends on the host that it was made on, which may be an emulated one. So only
/// the order of their use tells which of two is out of date.
std::vector<CacheEntry> baked_templates() {
  std::vector<CacheEntry> entries =
      entries_in(snapshots_folder(), [](const std::string& label) { return !label.empty(); });
  std::set<std::string> seen;
  for (CacheEntry& entry : entries) {
    if (!entry.path.has_extension()) {
      entry.staleness = seen.insert(entry.label).second ? Staleness::kUnused : Staleness::kOutdated;
    } else if (entry.path.extension() == kPrunedMark || is_abandoned_bake(entry.path)) {
      entry.staleness = Staleness::kAbandoned;
    }
  }
  return entries;
}

/// Empty while the draft is being built.
base::Fd lock_draft(const CacheEntry& draft) {
  base::Fd lock = base::open_file(cache_folder() / (draft.label + ".lock"), O_RDONLY | O_CREAT);
  return ::flock(lock.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(lock) : base::Fd();
}

bool remove_unless_building(const CacheEntry& draft) {
  const base::Fd lock = lock_draft(draft);
  return lock && remove_all(draft.path) > 0;
}

/// Renames the entry before removing it, so that nobody finds half of it.
bool remove_unless_needed(const CacheEntry& entry, const base::Fd& users) {
  const auto is_needed = [&](const Path& path) {
    return link_status(path).st_mtime >= needed_since(users);
  };
  if (is_needed(entry.path)) {
    return false;
  }
  const Path renamed = entry.path.string() + std::string(kPrunedMark);
  remove_all(renamed);
  if (::rename(entry.path.c_str(), renamed.c_str()) < 0) {
    if (errno != ENOENT) {
      base::fail_errno("cannot remove {}", entry.path.string());
    }
    return false;
  }
  // It may have been marked between the look and the move.
  if (is_needed(renamed) && ::rename(renamed.c_str(), entry.path.c_str()) == 0) {
    return false;
  }
  return remove_all(renamed) > 0;
}

bool remove_cached(const CacheEntry& entry, const base::Fd& users) {
  if (entry.staleness != Staleness::kAbandoned) {
    return remove_unless_needed(entry, users);
  }
  return entry.path.extension() == ".draft" ? remove_unless_building(entry)
                                            : remove_all(entry.path) > 0;
}

bool could_remove(const CacheEntry& entry, const base::Fd& users) {
  if (entry.staleness != Staleness::kAbandoned) {
    return entry.used < needed_since(users);
  }
  return entry.path.extension() != ".draft" || lock_draft(entry);
}

/// Offers `take` each entry that is due, and counts those that it takes as removed.
Pruned go_through_cache(std::uint64_t limit_bytes, Pruning extent,
                        bool (*take)(const CacheEntry&, const base::Fd& users)) {
  Pruned pruned;
  if (!exists(cache_folder())) {
    return pruned;
  }
  // One pruner at a time, or one could remove what another is about to put back.
  const base::Fd users = base::open_file(cache_folder() / kUsersFile, O_RDONLY | O_CREAT);
  base::check(::flock(users.get(), LOCK_EX), "cannot lock {}", cache_folder().string());

  std::vector<CacheEntry> entries = outputs_of_recipes();
  std::ranges::move(baked_templates(), std::back_inserter(entries));
  std::ranges::sort(entries, {},
                    [](const CacheEntry& each) { return std::pair(each.staleness, each.used); });
  for (const CacheEntry& entry : entries) {
    pruned.bytes_left += entry.bytes;
  }
  for (const CacheEntry& entry : entries) {
    const bool is_due = pruned.bytes_left > limit_bytes ||
                        (extent == Pruning::kAllStale && entry.staleness != Staleness::kUnused);
    if (entry.staleness && is_due && take(entry, users)) {
      pruned.bytes_left -= entry.bytes;
      pruned.removed.push_back(
          {entry.path.lexically_relative(cache_folder()), *entry.staleness, entry.bytes});
    }
  }
  return pruned;
}

}  // namespace

void join_cache_users() {
  static const std::time_t kBegan = std::time(nullptr);
  static base::Fd held;
  // It is opened anew, since the cache may have been cleared. Nobody prunes a read-only one.
  base::Fd users(
      ::open((cache_folder() / kUsersFile).c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  const struct flock lock = range_of_seconds(F_RDLCK, kBegan, 1);
  if (users && ::fcntl(users.get(), F_OFD_SETLK, &lock) == 0) {
    held = std::move(users);
  }
}

void mark_used(const Path& entry) { ::utimensat(AT_FDCWD, entry.c_str(), nullptr, 0); }

Pruned prune_cache(std::uint64_t limit_bytes, Pruning extent) {
  return go_through_cache(limit_bytes, extent, remove_cached);
}

Task<HostDisk> measure_host_disk(Path state_folder, const char* built_in,
                                 std::uint64_t limit_bytes) {
  HostDisk disk;
  const auto job = [&] {
    disk = walk_folders(state_folder, built_in);
    for (const auto& entry :
         go_through_cache(limit_bytes, Pruning::kAllStale, could_remove).removed) {
      // A file that a state folder links to stays on the disk.
      disk.prunable_bytes += space_taken_by(cache_folder() / entry.name, 1);
    }
  };
  co_await run_blocking(job);
  co_return disk;
}

Task<> keep_cache_within(std::uint64_t limit_bytes) {
  Worker worker;
  Pruned pruned;
  std::string problem;
  const auto job = [&] {
    try {
      pruned = prune_cache(limit_bytes, Pruning::kToLimit);
      problem = pruned.bytes_left > limit_bytes ? "all that is left in it is needed" : "";
    } catch (const std::exception& error) {
      problem = error.what();
    }
  };
  for (std::string reported;; reported = problem) {
    co_await worker.run(job);
    for (const Pruned::Entry& entry : pruned.removed) {
      log_info(fmt::format("removed {} from the cache, to stay within cache-mib", entry.name));
    }
    pruned.removed.clear();
    if (!problem.empty() && problem != reported) {
      log_warning("cannot keep the cache within cache-mib: " + problem);
    }
    co_await sleep_for(kPruningInterval);
  }
}

}  // namespace mayfly::agent
