#include "agent/runtime/page_map.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/file.h"

namespace mayfly::agent {
namespace {

// The bits of an entry, as in the kernel's Documentation/admin-guide/mm/pagemap.rst.
constexpr std::uint64_t kPageIsPresent = std::uint64_t{1} << 63;
constexpr std::uint64_t kPageIsOfAFile = std::uint64_t{1} << 61;
constexpr std::uint64_t kPageIsExclusive = std::uint64_t{1} << 56;

constexpr std::uint64_t kEntriesAtOnce = 16384;

}  // namespace

snapshot::WorkingSet read_touched_pages(const base::Fd& page_map, std::uint64_t address,
                                        std::uint64_t memory_bytes) {
  using base::kPageSize;
  snapshot::PageSet read;
  snapshot::PageSet written;
  std::uint64_t touched_bytes = 0;
  std::uint64_t written_bytes = 0;
  std::vector<std::uint64_t> entries;
  const std::uint64_t pages = memory_bytes / kPageSize;
  for (std::uint64_t page = 0; page < pages;) {
    entries.resize(std::min(kEntriesAtOnce, pages - page));
    base::read_at(page_map, (address / kPageSize + page) * sizeof(std::uint64_t),
                  std::as_writable_bytes(std::span(entries)), "the page map of mayfly-vmm");
    for (const std::uint64_t entry : entries) {
      if ((entry & kPageIsPresent) != 0) {
        // The kernel's page of zeros is of no file either, but it is not this process's alone.
        const bool is_copy = (entry & (kPageIsOfAFile | kPageIsExclusive)) == kPageIsExclusive;
        (is_copy ? written : read).add({.start = page * kPageSize, .size = kPageSize});
        touched_bytes += kPageSize;
        written_bytes += is_copy ? kPageSize : 0;
      }
      ++page;
    }
  }
  snapshot::WorkingSet set;
  if (written_bytes <= snapshot::kMaxWorkingSet) {
    set.written = written.runs();
  }
  if (touched_bytes <= snapshot::kMaxWorkingSet) {
    set.read = read.runs();
  }
  return set;
}

}  // namespace mayfly::agent
