#include "agent/store/host_disk.h"

#include <sys/stat.h>

#include <set>

namespace mayfly::agent {
namespace {

constexpr std::uint64_t kBytesPerStatBlock = 512;

using Inodes = std::set<std::pair<dev_t, ino_t>>;

/// Of the files that are not among `counted` yet. Files may come and go meanwhile.
std::uint64_t space_beneath(const Path& folder, Inodes& counted) {
  std::uint64_t bytes = 0;
  std::error_code gone;
  for (std::filesystem::directory_iterator each(folder, gone), end; !gone && each != end;
       each.increment(gone)) {
    struct stat status{};
    if (::lstat(each->path().c_str(), &status) == 0 &&
        counted.emplace(status.st_dev, status.st_ino).second) {
      bytes += S_ISDIR(status.st_mode) ? space_beneath(each->path(), counted)
                                       : status.st_blocks * kBytesPerStatBlock;
    }
  }
  return bytes;
}

}  // namespace

std::uint64_t space_of_file(const Path& file) {
  struct stat status{};
  const bool is_there = !file.empty() && ::stat(file.c_str(), &status) == 0;
  return is_there ? status.st_blocks * kBytesPerStatBlock : 0;
}

HostDisk walk_folders(const Path& state_folder, const char* built_in) {
  Inodes counted;
  return {.audit_bytes = space_beneath(state_folder / "audit", counted),
          .built_in_bytes = space_beneath(state_folder / built_in, counted),
          .cache_bytes = space_beneath(cache_folder(), counted),
          .state_bytes = space_beneath(state_folder, counted),
          .free_bytes = space(state_folder).available};
}

}  // namespace mayfly::agent
