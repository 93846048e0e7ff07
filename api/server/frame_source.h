// Reads a request whose body is frames.
#pragma once

#include <optional>
#include <string>

#include "api/server/exchange.h"
#include "api/wire/run_stream.h"

namespace mayfly::api {

class FrameSource {
 public:
  explicit FrameSource(Exchange& exchange) : exchange_(exchange) {}

  Task<> advance();
  /// The same, but throws if the client stalls.
  Task<> advance_in_time();

  /// The payload of the next frame, which must have this type.
  Task<std::string> expect(FrameType type);

  // About the frame that was last advanced to.
  bool has_ended() const { return !frame_; }
  bool is(auto type) const { return frame_ && frame_->type == std::to_underlying(type); }
  std::string_view payload() const { return frame_ ? frame_->payload : ""; }

  /// Throws kInvalid, saying what was expected instead.
  [[noreturn]] static void reject(std::string_view wanted);

 private:
  Exchange& exchange_;
  protocol::FrameReader frames_;
  std::optional<protocol::Frame> frame_;
};

}  // namespace mayfly::api
