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

  Task<> advance() {
    while (!(frame_ = frames_.next())) {
      const std::string bytes = co_await exchange_.read_some();
      if (bytes.empty()) {
        if (!frames_.empty()) {
          reject("the rest of a frame");
        }
        break;
      }
      frames_.feed(bytes);
    }
  }

  /// The same, but throws if the client stalls.
  Task<> advance_in_time() {
    const bool came = co_await agent::within(Exchange::kPatience, advance());
    if (!came) {
      reject(fmt::format("a frame within {} s", Exchange::kPatience.count()));
    }
  }

  /// The payload of the next frame, which must have this type.
  Task<std::string> expect(FrameType type) {
    co_await advance_in_time();
    if (!is(type)) {
      reject(fmt::format("a frame of type {}", static_cast<char>(type)));
    }
    co_return std::string(payload());
  }

  // About the frame that was last advanced to.
  bool has_ended() const { return !frame_; }
  bool is(auto type) const { return frame_ && frame_->type == std::to_underlying(type); }
  std::string_view payload() const { return frame_ ? frame_->payload : ""; }

  /// Throws kInvalid, saying what was expected instead.
  [[noreturn]] static void reject(std::string_view wanted) {
    base::fail(base::ErrorKind::kInvalid, "the request's stream is malformed: expected {}", wanted);
  }

 private:
  Exchange& exchange_;
  protocol::FrameReader frames_;
  std::optional<protocol::Frame> frame_;
};

}  // namespace mayfly::api
