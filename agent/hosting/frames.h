// The frames of POST /v1/mcp/stream, over which `mayfly mcp` carries its client's messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "protocol/frame.h"

namespace mayfly::agent::hosting {

inline constexpr std::string_view kStreamPath = "/v1/mcp/stream";

///   request: kSpec kIdentity? (kMessage | kFileJob | kEnd)*
///   reply:   (kMessage | kFileJob | kStderr | kNotice | kDenial | kHeartbeat)*
enum class Frame : std::uint8_t {
  kSpec = 'R',
  /// {secret, has_called_before}. The secret is the same over each connection of one command.
  kIdentity = 'I',
  kMessage = 'M',
  /// To the command: {number, job, sandbox}. Back, unless the number is 0: {number, notes, error}.
  kFileJob = 'C',
  /// No more messages will come. The reply ends once those so far have been answered.
  kEnd = 'Z',
  kStderr = 'E',
  kNotice = 'S',
  /// {destination, reason, flag}
  kDenial = 'N',
  kHeartbeat = 'H',
};

/// The jobs that need the client's files.
inline constexpr std::string_view kPutFiles = "put";
inline constexpr std::string_view kSyncIn = "bring_in";
inline constexpr std::string_view kSyncOut = "take_back";
inline constexpr std::string_view kForget = "forget";

inline std::string frame_of(Frame type, std::string_view payload = {}) {
  std::string frame;
  protocol::append_frame(frame, {std::to_underlying(type), payload});
  return frame;
}

}  // namespace mayfly::agent::hosting
