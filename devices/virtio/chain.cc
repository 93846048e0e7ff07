#include "devices/virtio/chain.h"

#include <algorithm>
#include <cstring>

namespace mayfly::devices::virtio {

bool Cursor::append(base::GuestMemory& memory, base::GuestAddress start, std::uint32_t size) {
  if (size == 0) {
    return true;
  }
  // Drivers cut memory that is in one piece at every page or so, and each cut costs the kernel.
  Buffer* const last = remaining_ > 0 ? &buffers_.back() : nullptr;
  if (last != nullptr && last->start + last->size == start &&
      memory.slice(last->start, last->size + size)) {
    last->size += size;
  } else if (memory.slice(start, size)) {
    buffers_.push_back({start, size});
  } else {
    return false;
  }
  memory_ = &memory;
  remaining_ += size;
  return true;
}

std::size_t Cursor::skip(std::size_t size) {
  size = std::min(size, remaining_);
  remaining_ -= size;
  consumed_ += size;
  for (std::size_t left = size; left > 0;) {
    Buffer& buffer = buffers_[first_];
    const std::size_t step = std::min(left, buffer.size);
    buffer = {buffer.start + step, buffer.size - step};
    first_ += buffer.size == 0 ? 1 : 0;
    left -= step;
  }
  return size;
}

void Cursor::forget_consumed() {
  buffers_.erase(buffers_.begin(), buffers_.begin() + static_cast<std::ptrdiff_t>(first_));
  first_ = consumed_ = 0;
}

template <typename Visit>
void Cursor::visit_next(std::size_t offset, std::size_t limit, Visit visit) const {
  for (std::size_t i = first_; i < buffers_.size() && limit > 0; ++i) {
    const auto& [start, size] = buffers_[i];
    const std::size_t passed = std::min(offset, size);
    offset -= passed;
    if (const std::size_t part = std::min(limit, size - passed); part > 0) {
      visit(start + passed, part);
      limit -= part;
    }
  }
}

Few<std::span<const std::byte>> Reader::peek(std::size_t limit) const {
  Few<std::span<const std::byte>> spans;
  visit_next(0, limit, [&](base::GuestAddress start, std::size_t size) {
    spans.push_back(*memory().slice(start, size));
  });
  return spans;
}

void Reader::peek(std::size_t limit, std::vector<iovec>& iovecs) const {
  iovecs.clear();
  visit_next(0, limit, [&](base::GuestAddress start, std::size_t size) {
    iovecs.push_back({const_cast<std::byte*>(memory().slice(start, size)->data()), size});
  });
}

bool Reader::read(std::span<std::byte> bytes) {
  if (bytes.size() > remaining()) {
    return false;
  }
  while (!bytes.empty()) {
    const std::size_t size = std::min(bytes.size(), current().size);
    std::memcpy(bytes.data(), memory().slice(current().start, size)->data(), size);
    bytes = bytes.subspan(skip(size));
  }
  return true;
}

Few<std::span<std::byte>> Writer::take(std::size_t limit) {
  Few<std::span<std::byte>> spans;
  visit_next(0, limit, [&](base::GuestAddress start, std::size_t size) {
    spans.push_back(*memory().writable_slice(start, size));
  });
  skip(limit);
  return spans;
}

void Writer::add_room(std::size_t offset, std::size_t limit, std::vector<iovec>& iovecs) const {
  visit_next(offset, limit, [&](base::GuestAddress start, std::size_t size) {
    iovecs.push_back({memory().writable_slice(start, size)->data(), size});
  });
}

std::size_t Writer::write(std::span<const std::byte> bytes) {
  std::size_t written = 0;
  while (written < bytes.size() && remaining() > 0) {
    const std::size_t size = std::min(bytes.size() - written, current().size);
    std::memcpy(memory().writable_slice(current().start, size)->data(), &bytes[written], size);
    written += skip(size);
  }
  return written;
}

}  // namespace mayfly::devices::virtio
