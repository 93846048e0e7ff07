// Replaces secrets in the frames that a WebSocket server sends (RFC 6455, section 5).
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "agent/gateway/filters/filter.h"
#include "agent/gateway/masking/masker.h"

namespace mayfly::agent::gateway {

/// A message goes on as one frame when it is whole, or in fragments if it is large.
class MaskedFrames {
 public:
  static constexpr std::size_t kFragmentBytes = 256 * 1024;

  explicit MaskedFrames(Patterns& patterns) : patterns_(patterns), message_(patterns) {}

  /// What the guest gets for these bytes. Refuses a frame that an extension has changed.
  std::string pass(std::string_view bytes) {
    std::string out;
    while (!bytes.empty()) {
      if (header_.size() < header_size()) {
        header_ += bytes.front();
        bytes.remove_prefix(1);
        if (header_.size() < header_size()) {
          continue;
        }
        read_header();
      }
      const std::string_view piece = bytes.substr(0, left_);
      bytes.remove_prefix(piece.size());
      left_ -= piece.size();
      if ((header_[0] & kIsControl) != 0) {
        control_ += piece;
      } else {
        message_.push(piece);
      }
      if (left_ == 0) {
        out += end_frame();
      }
      if (message_.ready_bytes() >= kFragmentBytes) {
        out += frame_of(std::exchange(opcode_, 0), message_.take());
      }
    }
    return out;
  }

 private:
  static constexpr std::uint8_t kIsFinal = 0x80;
  static constexpr std::uint8_t kExtensionBits = 0x70;
  static constexpr std::uint8_t kOpcodeMask = 0x0f;
  static constexpr std::uint8_t kIsControl = 0x08;
  static constexpr std::uint8_t kHasMaskingKey = 0x80;
  static constexpr std::size_t kMaxShortPayload = 125;
  static constexpr std::uint8_t kTwoByteSize = 126;
  static constexpr std::uint8_t kEightByteSize = 127;

  static std::string frame_of(std::uint8_t first, std::string_view payload) {
    const std::uint64_t size = payload.size();
    const int more = size <= kMaxShortPayload ? 0 : size <= UINT16_MAX ? 2 : 8;
    std::string frame(1, static_cast<char>(first));
    frame += static_cast<char>(more == 0 ? size : more == 2 ? kTwoByteSize : kEightByteSize);
    for (int i = more - 1; i >= 0; --i) {
      frame += static_cast<char>(size >> 8 * i);
    }
    return frame.append(payload);
  }

  std::size_t header_size() const {
    const int size = header_.size() < 2 ? 0 : header_[1] & ~kHasMaskingKey & 0xff;
    return size == kEightByteSize ? 10 : size == kTwoByteSize ? 4 : 2;
  }

  void read_header() {
    left_ = header_.size() == 2 ? static_cast<std::uint8_t>(header_[1]) : 0;
    for (const unsigned char byte : std::string_view(header_).substr(2)) {
      left_ = left_ << 8 | byte;
    }
    const bool is_control = (header_[0] & kIsControl) != 0;
    if ((header_[0] & kExtensionBits) != 0 || (header_[1] & kHasMaskingKey) != 0 ||
        (is_control && left_ > kMaxShortPayload)) {
      refuse("a WebSocket frame is malformed, or uses an extension");
    }
    if (!is_control && (header_[0] & kOpcodeMask) != 0) {
      opcode_ = header_[0] & kOpcodeMask;
    }
  }

  std::string end_frame() {
    const auto first = static_cast<std::uint8_t>(header_[0]);
    header_.clear();
    if ((first & kIsControl) != 0) {
      const std::string payload = std::exchange(control_, {});
      const std::string replaced = masked(patterns_, payload);
      return frame_of(first, replaced.size() <= kMaxShortPayload
                                 ? replaced
                                 : masked(patterns_, payload, Masker::Size::kSame));
    }
    if ((first & kIsFinal) == 0) {
      return {};
    }
    return frame_of(kIsFinal | std::exchange(opcode_, 0), message_.finish());
  }

  Patterns& patterns_;
  Masker message_;
  std::string header_;
  std::uint64_t left_ = 0;
  /// Of the next data frame for the guest.
  std::uint8_t opcode_ = 0;
  /// The payload of a control frame, which may come between the fragments of a message.
  std::string control_;
};

}  // namespace mayfly::agent::gateway
