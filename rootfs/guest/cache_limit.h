// Keeps a large transfer from filling the page cache, whose pages cost the host memory and make
// the next snapshot larger.
#pragma once

#include <fcntl.h>

#include "base/fd.h"
#include "base/units.h"

namespace mayfly::rootfs {

class CacheLimit {
 public:
  /// For a file that is read or written in order, from its start.
  void count(const base::Fd& file, std::size_t bytes) {
    passed_ += static_cast<off_t>(bytes);
    if (const off_t size = passed_ - dropped_; size >= kMaxCached) {
      ::sync_file_range(
          file.get(), dropped_, size,
          SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
      ::posix_fadvise(file.get(), dropped_, size, POSIX_FADV_DONTNEED);
      dropped_ = passed_;
    }
  }

 private:
  static constexpr off_t kMaxCached = 32 * base::kMiB;

  off_t passed_ = 0;
  off_t dropped_ = 0;
};

}  // namespace mayfly::rootfs
