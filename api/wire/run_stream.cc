#include "api/wire/run_stream.h"

#include <nlohmann/json.hpp>

#include "api/wire/errors.h"
#include "api/wire/run_reply.h"
#include "base/overloaded.h"

namespace mayfly::api {
namespace {

namespace guest = protocol::guest;

/// JSON's escapes can make a result larger than the frame that it came in.
std::string result_frame(const guest::Result& result) {
  const std::string json = base::to_json_text(result.formats);
  return json.size() <= protocol::kMaxFramePayload
             ? frame_of(FrameType::kResult, json)
             : frame_of(FrameType::kStderr, "mayfly: a result of over 16 MiB was left out\n");
}

}  // namespace

std::string frame_of(FrameType type, std::string_view payload) {
  std::string frame;
  protocol::append_frame(frame, {std::to_underlying(type), payload});
  return frame;
}

std::string frame_of(const agent::Event& event) {
  using enum FrameType;
  return std::visit(base::Overloaded{
                        [](const agent::Status& status) { return frame_of(kStatus, status.line); },
                        [](const guest::Stdout& out) { return frame_of(kStdout, out.bytes); },
                        [](const guest::Stderr& err) { return frame_of(kStderr, err.bytes); },
                        [](const guest::Result& result) { return result_frame(result); },
                        [](const guest::File& file) {
                          return frame_of(kFile, (file.executable ? "x" : "-") + file.path);
                        },
                        [](const guest::Data& data) { return frame_of(kData, data.bytes); },
                        [](const agent::Outcome& outcome) {
                          return frame_of(kOutcome, base::to_json_text(outcome_json(outcome)));
                        },
                    },
                    event);
}

std::optional<agent::Event> event_in(protocol::Frame frame) {
  switch (static_cast<FrameType>(frame.type)) {
    case FrameType::kStatus:
      return agent::Status{std::string(frame.payload)};
    case FrameType::kStdout:
      return guest::Stdout{std::string(frame.payload)};
    case FrameType::kStderr:
      return guest::Stderr{std::string(frame.payload)};
    case FrameType::kResult: {
      guest::Result result;
      for (const auto& [type, content] :
           base::Value::parse_json(frame.payload, "a result").members()) {
        result.formats[type] = content.string();
      }
      return result;
    }
    case FrameType::kFile:
      return file_in(frame.payload);
    case FrameType::kData:
      return guest::Data{std::string(frame.payload)};
    case FrameType::kOutcome:
      return read_outcome(base::Value::parse_json(frame.payload, "the outcome"));
    case FrameType::kError:
      throw error_from_json(frame.payload);
    default:
      return std::nullopt;
  }
}

guest::File file_in(std::string_view payload) {
  if (!payload.starts_with('x') && !payload.starts_with('-')) {
    base::fail(base::ErrorKind::kInvalid, "an F frame must start with \"x\" or \"-\"");
  }
  return {.path = std::string(payload.substr(1)), .executable = payload.starts_with('x')};
}

}  // namespace mayfly::api
