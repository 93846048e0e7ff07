// The frames of POST /v1/run/stream, whose request and reply flow at the same time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "agent/guest/call.h"
#include "protocol/frame.h"

namespace mayfly::api {

inline constexpr std::string_view kFramesType = "application/vnd.mayfly.frames";

///   request: kRequest kCode (kFile kData*)* kGo kStdin*
///   reply:   kStatus* (kStdout | kStderr | kResult)* (kFile kData*)* kOutcome, or kError anywhere
enum class FrameType : std::uint8_t {
  kRequest = 'R',
  kCode = 'C',
  kFile = 'F',
  kData = 'D',
  kGo = 'G',
  kStdin = 'I',
  kStatus = 'S',
  kStdout = 'O',
  kStderr = 'E',
  kResult = 'V',
  kOutcome = 'X',
  kError = '!',
  kHeartbeat = 'H',
};

std::string frame_of(FrameType type, std::string_view payload = {});

std::string frame_of(const agent::Event& event);

/// Throws the error in a kError frame. A type from a later release gives nothing.
std::optional<agent::Event> event_in(protocol::Frame frame);

/// A kFile's payload is 'x' for an executable file or '-' for another, and then the path.
protocol::guest::File file_in(std::string_view payload);

}  // namespace mayfly::api
