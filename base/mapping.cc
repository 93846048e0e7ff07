#include "base/mapping.h"

#include <sys/mman.h>

#include "base/error.h"

namespace mayfly::base {
namespace {

std::span<std::byte> map(void* at, std::size_t size, int protection, int flags, int fd,
                         std::uint64_t offset) {
  void* start = ::mmap(at, size, protection, flags, fd, static_cast<off_t>(offset));
  if (start == MAP_FAILED) {
    fail_errno("cannot map {} bytes", size);
  }
  return {static_cast<std::byte*>(start), size};
}

}  // namespace

Mapping Mapping::anonymous(std::size_t size) {
  return Mapping(map(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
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
