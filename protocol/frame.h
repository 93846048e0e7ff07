// Cuts a byte stream into frames: a payload's length (4 bytes, little-endian), a type (1 byte) and
// the payload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.h"

namespace mayfly::protocol {

inline constexpr std::size_t kMaxFramePayload = 16 * base::kMiB;

/// Senders cut bulk data into frames of this size, which keeps both sides' buffers small.
inline constexpr std::size_t kChunkSize = 64 * base::kKiB;

struct Frame {
  std::uint8_t type = 0;
  std::string_view payload;
};

void append_frame(std::string& out, Frame frame);

class FrameReader {
 public:
  /// Ends the life of every payload that next() has returned.
  void feed(std::string_view bytes);

  /// The next whole frame. Throws kTooLarge as soon as a header passes the limit.
  std::optional<Frame> next();

  /// Whether the stream may end here without cutting a frame short.
  bool empty() const { return consumed_ == buffer_.size(); }

 private:
  std::string buffer_;
  std::size_t consumed_ = 0;
};

}  // namespace mayfly::protocol
