#include "base/guest_memory.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/units.h"

namespace mayfly::base {
namespace {

constexpr std::size_t kPagesPerWord = 64;
constexpr std::size_t kBytesPerWord = kPagesPerWord * kPageSize;

std::size_t total_size(const std::vector<GuestMemory::Region>& regions) {
  std::size_t total = 0;
  GuestAddress floor;
  for (const auto& [start, size] : regions) {
    if (start < floor || start + size <= start || (start.value | size) % kPageSize != 0) {
      fail(ErrorKind::kInvalid, "cannot place {} bytes of RAM at {:#x}", size, start.value);
    }
    floor = start + size;
    total += size;
  }
  return total;
}

std::size_t bitmap_size(std::size_t memory_size) {
  return (memory_size / kPageSize + kPagesPerWord - 1) / kPagesPerWord * sizeof(std::uint64_t);
}

}  // namespace

GuestMemory::GuestMemory(std::vector<Region> regions)
    : regions_(std::move(regions)),
      mapping_(Mapping::anonymous(total_size(regions_))),
      written_(Mapping::anonymous(bitmap_size(mapping_.bytes().size()))) {}

std::optional<std::span<const std::byte>> GuestMemory::slice(GuestAddress start,
                                                             std::size_t size) const {
  const auto offset = offset_of(start, size);
  if (!offset) {
    return std::nullopt;
  }
  return mapping_.bytes().subspan(*offset, size);
}

std::optional<std::span<std::byte>> GuestMemory::writable_slice(GuestAddress start,
                                                                std::size_t size) {
  const auto offset = offset_of(start, size);
  if (!offset) {
    return std::nullopt;
  }
  for (std::size_t page = *offset / kPageSize; size > 0 && page * kPageSize < *offset + size;
       ++page) {
    const std::atomic_ref word(written_words()[page / kPagesPerWord]);
    const std::uint64_t bit = std::uint64_t{1} << (page % kPagesPerWord);
    // Buffers are used again and again, and a locked write costs far more than a read.
    if ((word.load(std::memory_order_relaxed) & bit) == 0) {
      word.fetch_or(bit, std::memory_order_relaxed);
    }
  }
  return mapping_.bytes().subspan(*offset, size);
}

std::vector<std::uint64_t> GuestMemory::written() const {
  const auto words = written_words();
  return {words.begin(), words.end()};
}

void GuestMemory::clear_written() { clear_written(0, written_words().size() * kBytesPerWord); }

void GuestMemory::clear_written(std::size_t offset, std::size_t size) {
  for (std::uint64_t& bits :
       written_words().subspan(offset / kBytesPerWord, size / kBytesPerWord)) {
    // A part of the bitmap that was never written costs no memory.
    if (const std::atomic_ref word(bits); word.load(std::memory_order_relaxed) != 0) {
      word.store(0, std::memory_order_relaxed);
    }
  }
}

std::optional<std::size_t> GuestMemory::offset_of(GuestAddress start, std::size_t size) const {
  std::size_t before = 0;
  for (const Region& region : regions_) {
    const std::uint64_t inside = start.value - region.start.value;
    if (start >= region.start && inside < region.size && size <= region.size - inside) {
      return before + inside;
    }
    before += region.size;
  }
  return std::nullopt;
}

std::span<std::uint64_t> GuestMemory::written_words() const {
  const auto bytes = written_.bytes();
  return {reinterpret_cast<std::uint64_t*>(bytes.data()), bytes.size() / sizeof(std::uint64_t)};
}

}  // namespace mayfly::base
