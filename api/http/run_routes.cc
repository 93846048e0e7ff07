#include "api/http/run_routes.h"

#include "api/http/errors.h"
#include "api/http/run_reply.h"
#include "api/http/run_request.h"
#include "api/http/run_stream.h"

namespace mayfly::api::http {
namespace {

namespace guest = protocol::guest;
using base::ErrorKind;
using protocol::kChunkSize;

constexpr std::chrono::seconds kHeartbeatInterval{2};
constexpr std::size_t kMaxHeldBytes = 256 * base::kMiB;

class JsonInput : public agent::Input {
 public:
  explicit JsonInput(const RunRequest& request)
      : files_(request.files), stdin_(request.stdin_bytes) {}

  Task<std::optional<guest::Message>> next_file_part() override {
    std::optional<guest::Message> part;
    if (!content_.empty()) {
      part = guest::Data{take_chunk(content_)};
    } else if (!files_.empty()) {
      part = guest::File{.path = files_.front().path};
      content_ = files_.front().content;
      files_ = files_.subspan(1);
    }
    co_return part;
  }

  Task<std::string> next_stdin() override { co_return take_chunk(stdin_); }

 private:
  static std::string take_chunk(std::string_view& bytes) {
    std::string chunk(bytes.substr(0, kChunkSize));
    bytes.remove_prefix(chunk.size());
    return chunk;
  }

  std::span<const RunRequest::File> files_;
  std::string_view content_;
  std::string_view stdin_;
};

class StreamInput : public agent::Input {
 public:
  explicit StreamInput(Exchange& exchange) : exchange_(exchange) {}

  /// The payload of the next frame, which must have this type.
  Task<std::string> expect(FrameType type) {
    co_await advance_in_time();
    if (!is(type)) {
      reject(fmt::format("a frame of type {}", static_cast<char>(type)));
    }
    co_return std::string(frame_->payload);
  }

  Task<std::optional<guest::Message>> next_file_part() override {
    co_await advance_in_time();
    std::optional<guest::Message> part;
    if (is(FrameType::kFile)) {
      part = file_in(frame_->payload);
      check_guest_path(std::get<guest::File>(*part).path);
      in_file_ = true;
    } else if (is(FrameType::kData) && in_file_) {
      part = guest::Data{std::string(frame_->payload)};
    } else if (!is(FrameType::kGo)) {
      reject("a file, or a frame of type G");
    }
    co_return part;
  }

  Task<std::string> next_stdin() override {
    do {
      co_await advance();
      if (frame_ && !is(FrameType::kStdin)) {
        reject("a frame of type I");
      }
    } while (frame_ && frame_->payload.empty());
    co_return frame_ ? std::string(frame_->payload) : std::string();
  }

 private:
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

  /// Until the code runs, no other time limit would free the VM.
  Task<> advance_in_time() {
    const bool came = co_await agent::within(Exchange::kPatience, advance());
    if (!came) {
      reject(fmt::format("a frame within {} s", Exchange::kPatience.count()));
    }
  }

  bool is(FrameType type) const { return frame_ && frame_->type == std::to_underlying(type); }

  [[noreturn]] static void reject(std::string_view wanted) {
    base::fail(ErrorKind::kInvalid, "the request's stream is malformed: expected {}", wanted);
  }

  Exchange& exchange_;
  protocol::FrameReader frames_;
  std::optional<protocol::Frame> frame_;
  bool in_file_ = false;
};

/// A hang-up queues behind input that the guest has not taken, so then only a write can reveal it.
Task<> beat(Exchange& exchange) {
  while (true) {
    co_await agent::sleep_for(kHeartbeatInterval);
    if (!exchange.has_read_body()) {
      co_await exchange.reply_piece(kFramesType, frame_of(FrameType::kHeartbeat), false);
    }
  }
}

/// Counts a request's bytes against what all requests together may hold while they wait and run.
class Held {
 public:
  Held(std::size_t bytes, const agent::Limits& limits) : bytes_(bytes) {
    if (total > 0 && total + bytes > std::max(kMaxHeldBytes, limits.request_bytes)) {
      base::fail(ErrorKind::kBusy, "the calls under way already hold {} MiB. Try again",
                 total / base::kMiB);
    }
    total += bytes;
  }
  Held(const Held&) = delete;
  ~Held() { total -= bytes_; }

 private:
  static inline std::size_t total = 0;
  std::size_t bytes_;
};

Task<> gather(agent::Event event, RunReply& reply, Exchange& exchange) {
  const bool last = std::holds_alternative<agent::Outcome>(event);
  reply.add(std::move(event));
  if (last) {
    co_await exchange.reply_json(200, reply.json());
  }
}

Task<RunRequest> read_request(Exchange& exchange, const agent::Limits& limits) {
  const std::string body = co_await exchange.read_body(limits.request_bytes);
  co_return read_run_request(base::Value::parse_json(body, "the request's JSON"), limits);
}

}  // namespace

Task<> post_run(agent::Agent& agent, Exchange& exchange) {
  const agent::Limits& limits = agent.config().limits;
  const std::uint64_t stated = exchange.head().content_length;
  const Held held(stated == 0 || stated > limits.request_bytes ? limits.request_bytes : stated,
                  limits);
  const RunRequest request = co_await read_request(exchange, limits);
  JsonInput input(request);
  RunReply reply(request.max_output_bytes, request.output_in_base64);
  const agent::Output output = [&](agent::Event event) {
    return gather(std::move(event), reply, exchange);
  };
  co_await agent::first_of(agent.run(request.call, input, output), exchange.until_hang_up());
}

Task<> post_run_stream(agent::Agent& agent, Exchange& exchange) {
  StreamInput input(exchange);
  const std::string json = co_await input.expect(FrameType::kRequest);
  agent::Call call =
      read_stream_call(base::Value::parse_json(json, "the request's JSON"), agent.config().limits);
  call.code = co_await input.expect(FrameType::kCode);
  const Held held(json.size() + call.code.size(), agent.config().limits);

  const agent::Output output = [&](const agent::Event& event) {
    return exchange.reply_piece(kFramesType, frame_of(event),
                                std::holds_alternative<agent::Outcome>(event));
  };
  std::string failure;
  try {
    co_await agent::first_of(agent.run(call, input, output),
                             agent::first_of(exchange.until_hang_up(), beat(exchange)));
  } catch (const std::exception& error) {
    if (!exchange.has_replied()) {
      throw;
    }
    failure = frame_of(FrameType::kError, error_json(as_error(error)));
  }
  if (!failure.empty()) {
    co_await exchange.reply_piece(kFramesType, failure, true);
  }
}

}  // namespace mayfly::api::http
