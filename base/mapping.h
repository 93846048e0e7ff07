// An owned range of address space.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/fd.h"

namespace mayfly::base {

class Mapping {
 public:
  /// Zeros, which cost no memory until they are written.
  static Mapping anonymous(std::size_t size);

  /// The start of a file, shared with everyone else who maps it. `protection` is as for mmap.
  static Mapping shared(const Fd& file, std::size_t size, int protection);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

  /// Replaces [offset, offset + size) with a copy-on-write view of the file. All are whole pages.
  void overlay(std::size_t offset, std::size_t size, const Fd& file, std::uint64_t file_offset);

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}

  std::span<std::byte> bytes_;
};

}  // namespace mayfly::base
