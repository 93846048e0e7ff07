#include "devices/virtio/chain.h"

#include <algorithm>
#include <cstring>

namespace mayfly::devices::virtio {

bool Cursor::append(base::GuestAddress start, std::uint32_t size) {
  if (size == 0) {
    return true;
  }
  if (!memory_->slice(start, size)) {
    return false;
  }
  buffers_.push_back({start, size});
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

Few<Cursor::Buffer> Cursor::next(std::size_t limit) const {
  Few<Buffer> buffers;
  for (std::size_t i = first_; i < buffers_.size() && limit > 0; ++i) {
    buffers.push_back({buffers_[i].start, std::min(limit, buffers_[i].size)});
    limit -= buffers.back().size;
  }
  return buffers;
}

Few<std::span<const std::byte>> Reader::peek(std::size_t limit) const {
  Few<std::span<const std::byte>> spans;
  for (const auto& [start, size] : next(limit)) {
    spans.push_back(*memory().slice(start, size));
  }
  return spans;
}

bool Reader::read(std::span<std::byte> bytes) {
  if (bytes.size() > remaining()) {
    return false;
  }
  for (const std::span<const std::byte> part : peek(bytes.size())) {
    std::memcpy(bytes.data(), part.data(), part.size());
    bytes = bytes.subspan(part.size());
    skip(part.size());
  }
  return true;
}

Few<std::span<std::byte>> Writer::peek(std::size_t limit) const {
  Few<std::span<std::byte>> spans;
  for (const auto& [start, size] : next(limit)) {
    spans.push_back(*memory().writable_slice(start, size));
  }
  return spans;
}

Few<std::span<std::byte>> Writer::take(std::size_t limit) {
  auto spans = peek(limit);
  skip(limit);
  return spans;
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
