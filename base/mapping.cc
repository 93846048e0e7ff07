#include "base/mapping.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/units.h"

namespace mayfly::base {
namespace {

constexpr std::size_t kHugePageSize = 2 * kMiB;

std::span<std::byte> map(void* at, std::size_t size, int protection, int flags, int fd,
                         std::uint64_t offset) {
  void* start = ::mmap(at, size, protection, flags, fd, static_cast<off_t>(offset));
  if (start == MAP_FAILED) {
    fail_errno("cannot map {} bytes", size);
  }
  return {static_cast<std::byte*>(start), size};
}

}  // namespace

/// One that can hold a huge page starts at a multiple of that size. KVM maps huge pages only where
/// the guest's address and ours are aligned alike.
Mapping Mapping::anonymous(std::size_t size) {
  const auto zeros = [](std::size_t length) {
    return map(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
               -1, 0);
  };
  const auto distance_to_boundary = [](std::span<std::byte> bytes) {
    return -reinterpret_cast<std::uintptr_t>(bytes.data()) % kHugePageSize;
  };
  // From Linux 6.7, the first try is usually aligned.
  if (Mapping first(zeros(size)); size < kHugePageSize || distance_to_boundary(first.bytes_) == 0) {
    return first;
  }
  const std::size_t whole_pages = (size + kPageSize - 1) / kPageSize * kPageSize;
  const std::span<std::byte> room = zeros(whole_pages + kHugePageSize);
  const std::size_t start = distance_to_boundary(room);
  const Mapping before(room.first(start));
  const Mapping after(room.subspan(start + whole_pages));
  return Mapping(room.subspan(start, size));
}

Mapping Mapping::shared(const Fd& file, std::size_t size, int protection) {
  return Mapping(map(nullptr, size, protection, MAP_SHARED, file.get(), 0));
}

Mapping::~Mapping() {
  if (!bytes_.empty()) {
    ::munmap(bytes_.data(), bytes_.size());
  }
}

void Mapping::overlay(std::size_t offset, std::size_t size, const Fd& file,
                      std::uint64_t file_offset) {
  if (offset > bytes_.size() || size > bytes_.size() - offset) {
    fail(ErrorKind::kInvalid, "cannot map {} bytes at {} into {}", size, offset, bytes_.size());
  }
  map(bytes_.data() + offset, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
      file.get(), file_offset);
}

}  // namespace mayfly::base
