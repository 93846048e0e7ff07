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

/// Once adjacent buffers are joined, most chains have no more than this.
template <typename T>
using Few = boost::container::small_vector<T, 4>;

/// A position in a run of guest buffers. Where the driver cut them means nothing.
class Cursor {
 public:
  /// Adds a buffer at the end, unless any of it lies outside RAM.
  [[nodiscard]] bool append(base::GuestMemory& memory, base::GuestAddress start,
                            std::uint32_t size);

  std::size_t remaining() const { return remaining_; }
  std::size_t consumed() const { return consumed_; }

  /// Moves on by `size` bytes, or to the end, and returns how far that was.
  std::size_t skip(std::size_t size);

  /// Drops the buffers that it has moved over, and counts consumed() from here.
  void forget_consumed();

  struct Buffer {
    base::GuestAddress start;
    std::size_t size = 0;
  };

  /// The rest of the buffer that it is in. Only while bytes remain.
  const Buffer& current() const { return buffers_[first_]; }

 protected:
  base::GuestMemory& memory() const { return *memory_; }

  /// Calls `visit` with each buffer of the `limit` bytes that begin `offset` bytes ahead.
  template <typename Visit>
  void visit_next(std::size_t offset, std::size_t limit, Visit visit) const;

 private:
  base::GuestMemory* memory_ = nullptr;
  Few<Buffer> buffers_;
  std::size_t first_ = 0;
  std::size_t remaining_ = 0;
  std::size_t consumed_ = 0;
};

class Reader : public Cursor {
 public:
  /// Up to `limit` bytes, in place. The guest can still change them: pass them on, never parse
  /// them.
  Few<std::span<const std::byte>> peek(std::size_t limit) const;

  /// The same for a system call. It replaces what `iovecs` held.
  void peek(std::size_t limit, std::vector<iovec>& iovecs) const;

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
  /// Up to `limit` bytes, to be filled in place. Their pages count as written.
  Few<std::span<std::byte>> take(std::size_t limit);

  /// The same for a system call, from `offset` bytes ahead and without moving on. It adds to
  /// `iovecs`.
  void add_room(std::size_t offset, std::size_t limit, std::vector<iovec>& iovecs) const;

  /// Writes as much as fits, and returns how much that was.
  std::size_t write(std::span<const std::byte> bytes);
};

class Chain {
 public:
  Chain() = default;
  Chain(Chain&&) = default;
  Chain& operator=(Chain&&) = default;

  std::uint16_t head() const { return head_; }
  Reader& reader() { return reader_; }
  Writer& writer() { return writer_; }

 private:
  friend class Queue;

  std::uint16_t head_ = 0;
  Reader reader_;
  Writer writer_;
};

}  // namespace mayfly::devices::virtio
