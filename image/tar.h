// Reads a tar that is plain, or compressed with gzip or zstd, and charges it to a budget.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "image/budget.h"

struct archive;
struct archive_entry;

namespace mayfly::image {

/// Names keep their bytes only in the C locale. In others, libarchive converts and normalises them.
class Tar {
 public:
  Tar(const std::string& file, Budget& budget);
  Tar(const Tar&) = delete;

  /// Null at the end. An entry lasts until the next call.
  archive_entry* next();

  /// Fills `buffer` from the entry's contents, and returns less only at their end.
  std::string_view read(std::span<char> buffer);

 private:
  using Reader = std::unique_ptr<archive, int (*)(archive*)>;

  static ssize_t supply(archive* tar, void* self, const void** bytes);

  Budget& budget_;
  base::Fd file_;
  /// libarchive would read a header of any size, such as a sparse file's map, into memory. With a
  /// reader for each step, what passes between them can be counted.
  Reader decompressor_;
  Reader tar_;
  std::vector<char> buffer_;
  bool is_empty_ = false;
  // Positions in the tar, once decompressed.
  std::uint64_t paid_until_ = 0;
  std::uint64_t supplied_ = 0;
  std::uint64_t may_supply_ = kMaxHeaderBytes;
};

}  // namespace mayfly::image
