// What a guest says during a call: through the framing, the decoder and the agent's checks, and on
// into both forms of the reply.

#include "agent/guest/reply_checker.h"
#include "api/wire/run_reply.h"
#include "api/wire/run_stream.h"
#include "fuzz/input.h"

namespace mayfly::fuzz {
namespace {

using namespace protocol::guest;

Message some_message(Input& input) {
  switch (input.below(9)) {
    case 0:
      return Started();
    case 1:
      return Stdout{input.bytes(40)};
    case 2:
      return Stderr{input.bytes(40)};
    case 3:
      return Result{{{input.bytes(10), input.bytes(40)}}};
    case 4:
      return Exit{.code = input.ConsumeIntegral<std::uint8_t>(), .timed_out = input.flag()};
    case 5:
      return File{.path = input.bytes(12), .executable = input.flag()};
    case 6:
      return Data{input.bytes(40)};
    case 7:
      return Failure{.message = input.bytes(20)};
    default:
      return Done();
  }
}

/// Sends the event as the agent does, and takes it in as the command line does.
void rethrow(const agent::Event& event, api::RunReply& reply) {
  protocol::FrameReader frames;
  frames.feed(api::frame_of(event));
  reply.add(api::event_in(frames.next().value()).value());
}

}  // namespace

void fuzz(Input& input) {
  agent::ReplyChecker checker(200);
  api::RunReply reply(input.below(64), input.flag());
  protocol::FrameReader frames;
  try {
    while (input.has_more()) {
      std::string bytes = input.one_in(8) ? input.bytes(64) : "";
      append_message(bytes, some_message(input));
      input.damage(bytes);
      frames.feed(bytes);
      while (const auto frame = frames.next()) {
        Message message = decode_reply(*frame);
        if (!checker.accept(message)) {
          continue;
        }
        if (const auto* file = std::get_if<File>(&message)) {
          require(!file->path.starts_with('/') && !("/" + file->path + "/").contains("/../"),
                  "an artifact stays inside its folder");
        }
        rethrow(agent::as_event(std::move(message)), reply);
      }
    }
  } catch (const base::Error&) {
    // Refusing the guest is a right result.
  }
  base::Value::parse_json(reply.json(), "the reply");
}

}  // namespace mayfly::fuzz
