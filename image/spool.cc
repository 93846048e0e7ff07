#include "image/spool.h"

#include <unistd.h>

#include <array>
#include <cstring>

#include "base/file.h"
#include "image/budget.h"

namespace mayfly::image {
namespace {

constexpr std::string_view kSpoolName = "the image's unpacked files";

bool starts_with_hole(std::string_view bytes) {
  static constexpr std::array<char, kBlockBytes> kZeros{};
  return std::memcmp(bytes.data(), kZeros.data(), std::min(bytes.size(), kBlockBytes)) == 0;
}

}  // namespace

Spool::Spool(const std::string& folder) {
  // Not every file system has O_TMPFILE.
  const std::string path = folder + "/spool";
  file_ = base::open_file(path, O_RDWR | O_CREAT | O_EXCL);
  ::unlink(path.c_str());
}

void Spool::append(std::vector<Run>& runs, std::uint64_t offset, std::string_view bytes) {
  for (std::size_t start = 0; start < bytes.size();) {
    std::size_t end = start;
    while (end < bytes.size() && !starts_with_hole(bytes.substr(end))) {
      end = std::min(end + kBlockBytes, bytes.size());
    }
    if (end > start) {
      if (runs.empty() || runs.back().offset + runs.back().size != offset + start) {
        runs.push_back({.offset = offset + start, .size = 0, .offset_in_spool = size_});
      }
      base::write_all(file_.get(), bytes.substr(start, end - start), kSpoolName);
      runs.back().size += end - start;
      size_ += end - start;
    }
    start = end + kBlockBytes;
  }
}

void Spool::read(std::uint64_t offset_in_spool, std::span<std::byte> buffer) const {
  base::read_at(file_, offset_in_spool, buffer, kSpoolName);
}

}  // namespace mayfly::image
