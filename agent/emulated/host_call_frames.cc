#include "agent/emulated/host_call_frames.h"

namespace mayfly::agent::emulated {

Task<> send_frame(Stream& stream, HostCall type, std::string text) {
  std::string frame;
  protocol::append_frame(frame, {std::to_underlying(type), text});
  co_await stream.write(frame);
}

Task<> send_failure(Stream& stream, base::Error error) {
  return send_frame(stream, HostCall::kFailed,
                    fmt::format("{} {}", base::name_of(error.kind()), error.what()));
}

Task<std::string> ask(Stream& stream, HostCall type, std::string request, Progress progress) {
  co_await send_frame(stream, type, std::move(request));
  while (true) {
    const auto frame = co_await stream.read_frame();
    if (!frame) {
      base::fail(base::ErrorKind::kSystem, "the agent is stopping");
    }
    std::string text(frame->payload);
    if (frame->type == std::to_underlying(HostCall::kDone)) {
      co_return text;
    }
    if (frame->type == std::to_underlying(HostCall::kFailed)) {
      const std::size_t space = text.find(' ');
      throw base::Error(base::error_kind_named(text.substr(0, space)), text.substr(space + 1));
    }
    co_await progress(text);
  }
}

}  // namespace mayfly::agent::emulated
