// Holds the contents of an image's files, end to end in one nameless file, until it is known which
// of them survive the last layer.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"

namespace mayfly::image {

/// A stretch of a file that starts on a block. What lies in no run is a hole.
struct Run {
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t offset_in_spool;
};

class Spool {
 public:
  explicit Spool(const std::string& folder);

  /// Adds to a file's `runs` the bytes at `offset`, a block's start. Blocks of zeros become holes.
  void append(std::vector<Run>& runs, std::uint64_t offset, std::string_view bytes);

  void read(std::uint64_t offset_in_spool, std::span<std::byte> buffer) const;

 private:
  base::Fd file_;
  std::uint64_t size_ = 0;
};

}  // namespace mayfly::image
