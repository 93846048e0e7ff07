// The jobs that read whole stored files, on a worker: checksums, and copies from the cache to the
// state folder, so that clearing the cache loses nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "agent/async/task.h"
#include "agent/store/folders.h"
#include "agent/store/host_disk.h"
#include "base/fd.h"

namespace mayfly::agent {

/// snapshot::checksum_file(), or 0 for a file of mostly holes whose file system does not show them.
Task<std::uint64_t> compute_checksum(Path file, std::uint64_t size);

/// `compute_checksum`, or a function that has it done on another machine.
using Checksummer = std::function<Task<std::uint64_t>(Path file, std::uint64_t size)>;

/// Gives a layer that nothing uses yet its checksum, and that of the image below it, and syncs it.
Task<> store_checksums(const Checksummer& checksummer, Path layer,
                       std::optional<std::uint64_t> image = std::nullopt);

/// Throws kCorrupt, naming `what`, if the layer is damaged. Returns the checksum of the image below
/// it, if it holds one.
Task<std::optional<std::uint64_t>> verify_layer(const Checksummer& checksummer, Path layer,
                                                std::string what);

/// What changes when a file is replaced or written.
struct FileStamp {
  std::uint64_t inode = 0;
  std::int64_t size = 0;
  std::int64_t written_at = 0;
  /// Nobody can set this time back. But a new link moves it too, so it stays zero for the cache's
  /// files, which every agent links to.
  std::int64_t changed_at = 0;

  bool operator==(const FileStamp&) const = default;
};

/// All zeros for a file that is missing.
FileStamp stamp_of(const Path& file, bool is_shared);
FileStamp stamp_of_shared(const base::Fd& file);

/// Makes a hard link, or across file systems a sparse copy. `target` is then complete and durable.
/// An existing one is left alone. The work is done under the name "<target>.draft".
Task<> link_or_copy(Path source, Path target);

/// The jobs that read whole files of the cache and their copies. The emulated host has them done on
/// the real machine, where reading is fast and holes can be skipped.
struct FileJobs {
  std::function<Task<>(Path source, Path target)> copy = link_or_copy;
  Checksummer checksum = compute_checksum;
  /// Empty where the agent sees the real state folder and cache itself.
  std::function<Task<HostDisk>()> measure_disk;
};

}  // namespace mayfly::agent
