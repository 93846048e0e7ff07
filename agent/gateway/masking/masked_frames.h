// Replaces secrets in the frames that a WebSocket server sends (RFC 6455, section 5).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "agent/gateway/masking/masker.h"

namespace mayfly::agent::gateway {

/// A message goes on as one frame when it is whole, or in fragments if it is large.
class MaskedFrames {
 public:
  static constexpr std::size_t kFragmentBytes = 256 * 1024;

  explicit MaskedFrames(Patterns& patterns) : patterns_(patterns), message_(patterns) {}

  /// What the guest gets for these bytes. Refuses a frame that an extension has changed.
  std::string pass(std::string_view bytes);

 private:
  std::size_t header_size() const;
  void read_header();
  std::string end_frame();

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
