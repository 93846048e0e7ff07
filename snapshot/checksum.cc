#include "snapshot/checksum.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

namespace mayfly::snapshot {

std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH64(bytes.data(), bytes.size(), seed);
}

std::uint64_t checksum_file(const base::Fd& file, std::uint64_t size, std::string_view what) {
  constexpr std::uint64_t kPage = base::kPageSize;
  static constexpr std::array<std::byte, kPage> kZeroPage{};
  const auto seek = [&](std::uint64_t from, int whence) -> std::uint64_t {
    const off_t found = ::lseek(file.get(), static_cast<off_t>(from), whence);
    return found < 0 && errno == ENXIO ? size : base::check(found, "cannot read {}", what);
  };

  std::vector<std::byte> buffer(128 * base::kKiB);
  std::uint64_t sum = size;
  for (std::uint64_t at = 0; (at = seek(at, SEEK_DATA)) < size;) {
    const std::uint64_t end = std::min((seek(at, SEEK_HOLE) + kPage - 1) / kPage * kPage, size);
    for (at = at / kPage * kPage; at < end;) {
      auto rest = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), end - at));
      base::read_at(file, at, rest, what);
      while (!rest.empty()) {
        const auto page = rest.first(std::min<std::uint64_t>(kPage, rest.size()));
        if (std::memcmp(page.data(), kZeroPage.data(), page.size()) != 0) {
          sum = checksum(page, sum + at);
        }
        rest = rest.subspan(page.size());
        at += page.size();
      }
    }
  }
  return sum;
}

}  // namespace mayfly::snapshot
