// A request that a driver made: a chain of buffers, copied out of the queue and checked.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "base/bytes.h"
#include "base/guest_memory.h"

namespace mayfly::devices::virtio {

/// Most chains have one or two buffers, and a large frame takes dozens of chains.
template <typename T>
using Few = boost::container::small_vector<T, 2>;

/// A position in a run of guest buffers. Where the driver cut them means nothing.
class Cursor {
 public:
  explicit Cursor(base::GuestMemory& memory) : memory_(&memory) {}

  /// Adds a buffer at the end, unless any of it lies outside RAM.
  [[nodiscard]] bool append(base::GuestAddress start, std::uint32_t size);

  std::size_t remaining() const { return remaining_; }
  std::size_t consumed() const { return consumed_; }

  /// Moves on by `size` bytes, or to the end, and returns how far that was.
  std::size_t skip(std::size_t size);

  struct Buffer {
    base::GuestAddress start;
    std::size_t size = 0;
  };

  /// The rest of the buffer that it is in. Only while bytes remain.
  const Buffer& current() const { return buffers_[first_]; }

 protected:
  Few<Buffer> next(std::size_t limit) const;
  base::GuestMemory& memory() const { return *memory_; }

 private:
  base::GuestMemory* memory_;
  Few<Buffer> buffers_;
  std::size_t first_ = 0;
  std::size_t remaining_ = 0;
  std::size_t consumed_ = 0;
};

class Reader : public Cursor {
 public:
  using Cursor::Cursor;

  /// Up to `limit` bytes, in place. The guest can still change them: pass them on, never parse
  /// them.
  Few<std::span<const std::byte>> peek(std::size_t limit) const;

  /// Fills `bytes`, or reads nothing if too few remain.
  [[nodiscard]] bool read(std::span<std::byte> bytes);

  template <base::Plain T>
  std::optional<T> read() {
    T value{};
    return read(base::writable_bytes_of(value)) ? std::optional(value) : std::nullopt;
  }
};

class Writer : public Cursor {
 public:
  using Cursor::Cursor;

  /// Up to `limit` bytes, to be filled in place. Their pages count as written.
  Few<std::span<std::byte>> peek(std::size_t limit) const;
  Few<std::span<std::byte>> take(std::size_t limit);

  /// Writes as much as fits, and returns how much that was.
  std::size_t write(std::span<const std::byte> bytes);
};

class Chain {
 public:
  Chain(base::GuestMemory& memory, std::uint16_t head)
      : head_(head), reader_(memory), writer_(memory) {}
  Chain(Chain&&) = default;
  Chain& operator=(Chain&&) = default;

  std::uint16_t head() const { return head_; }
  Reader& reader() { return reader_; }
  Writer& writer() { return writer_; }

 private:
  std::uint16_t head_;
  Reader reader_;
  Writer writer_;
};

template <typename Byte>
std::vector<iovec> to_iovecs(const Few<std::span<Byte>>& buffers) {
  std::vector<iovec> iovecs;
  iovecs.reserve(buffers.size());
  for (const std::span<Byte> buffer : buffers) {
    iovecs.push_back({const_cast<std::byte*>(buffer.data()), buffer.size()});
  }
  return iovecs;
}

}  // namespace mayfly::devices::virtio
