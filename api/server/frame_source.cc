#include "api/server/frame_source.h"

namespace mayfly::api {

Task<> FrameSource::advance() {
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

Task<> FrameSource::advance_in_time() {
  const bool came = co_await agent::within(Exchange::kPatience, advance());
  if (!came) {
    reject(fmt::format("a frame within {} s", Exchange::kPatience.count()));
  }
}

Task<std::string> FrameSource::expect(FrameType type) {
  co_await advance_in_time();
  if (!is(type)) {
    reject(fmt::format("a frame of type {}", static_cast<char>(type)));
  }
  co_return std::string(payload());
}

void FrameSource::reject(std::string_view wanted) {
  base::fail(base::ErrorKind::kInvalid, "the request's stream is malformed: expected {}", wanted);
}

}  // namespace mayfly::api
