#include "protocol/frame.h"

#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace mayfly::protocol {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kHeaderSize = sizeof(std::uint32_t) + 1;

void check_size(std::size_t size) {
  if (size > kMaxFramePayload) {
    base::fail(base::ErrorKind::kTooLarge, "a frame of {} bytes is larger than the limit of {}",
               size, kMaxFramePayload);
  }
}

}  // namespace

void append_frame(std::string& out, Frame frame) {
  check_size(frame.payload.size());
  const auto size = static_cast<std::uint32_t>(frame.payload.size());
  out.append(reinterpret_cast<const char*>(&size), sizeof(size));
  out += static_cast<char>(frame.type);
  out += frame.payload;
}

void FrameReader::feed(std::string_view bytes) {
  buffer_.erase(0, std::exchange(consumed_, 0));
  buffer_ += bytes;
}

std::optional<Frame> FrameReader::next() {
  const std::string_view rest = std::string_view(buffer_).substr(consumed_);
  if (rest.size() < kHeaderSize) {
    return std::nullopt;
  }
  std::uint32_t size = 0;
  std::memcpy(&size, rest.data(), sizeof(size));
  check_size(size);
  if (rest.size() - kHeaderSize < size) {
    return std::nullopt;
  }
  consumed_ += kHeaderSize + size;
  return Frame{.type = static_cast<std::uint8_t>(rest[sizeof(size)]),
               .payload = rest.substr(kHeaderSize, size)};
}

}  // namespace mayfly::protocol
