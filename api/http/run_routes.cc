// The two forms of a one-shot call.

#include "agent/async/worker.h"
#include "api/http/handlers.h"
#include "api/server/events.h"
#include "api/server/frame_source.h"
#include "api/wire/errors.h"
#include "api/wire/run_request.h"
#include "api/wire/run_stream.h"

namespace mayfly::api::http {
namespace {

namespace guest = protocol::guest;

constexpr std::chrono::seconds kHeartbeatInterval{2};

class StreamInput : public agent::Input {
 public:
  explicit StreamInput(FrameSource& frames) : frames_(frames) {}

  Task<std::optional<guest::Message>> next_file_part() override {
    // Until the code runs, no other time limit would free the VM.
    co_await frames_.advance_in_time();
    std::optional<guest::Message> part;
    if (frames_.is(FrameType::kFile)) {
      part = file_in(frames_.payload());
      check_guest_path(std::get<guest::File>(*part).path);
      in_file_ = true;
    } else if (frames_.is(FrameType::kData) && in_file_) {
      part = guest::Data{std::string(frames_.payload())};
    } else if (!frames_.is(FrameType::kGo)) {
      FrameSource::reject("a file, or a frame of type G");
    }
    co_return part;
  }

  Task<guest::Message> next_input() override {
    do {
      co_await frames_.advance();
      if (!frames_.has_ended() && !frames_.is(FrameType::kStdin)) {
        FrameSource::reject("a frame of type I");
      }
    } while (!frames_.has_ended() && frames_.payload().empty());
    guest::Message message = guest::StdinEnd();
    if (!frames_.has_ended()) {
      message = guest::Stdin{std::string(frames_.payload())};
    }
    co_return message;
  }

 private:
  FrameSource& frames_;
  bool in_file_ = false;
};

/// A hang-up queues behind input that the guest has not taken, so then only a write can reveal it.
Task<> send_heartbeats(Exchange& exchange) {
  while (true) {
    co_await agent::sleep_for(kHeartbeatInterval);
    if (!exchange.has_read_body()) {
      co_await exchange.reply_piece(kFramesType, frame_of(FrameType::kHeartbeat), false);
    }
  }
}

/// A call may have very many files or arguments, so its JSON is read and freed off the loop too.
template <typename T>
Task<T> read_off_loop(Request& request, std::string_view text,
                      T (*read)(const base::Value&, const agent::Limits&)) {
  const agent::Limits& limits = request.config().limits;
  T result;
  std::function<void()> job = [&] {
    result =
        read(base::Value::parse_json(text.empty() ? "{}" : text, "the request's JSON"), limits);
  };
  co_await agent::run_off_loop(request.caller().tenant, text.size(), std::move(job));
  co_return result;
}

Task<RunRequest> read_request(Request& request) {
  const std::string text = co_await request.text();
  co_return co_await read_off_loop(request, text, read_run_request);
}

}  // namespace

Task<> post_run(Request& request) {
  const agent::CallsHandle calls = request.service.calls(request.context);
  RunRequest body = co_await read_request(request);
  agent::BufferedInput input(body.stdin_bytes, body.files);
  RunReply reply(body.max_output_bytes, body.output_in_base64);
  co_await request.unless_hung_up(calls.run(std::move(body.call), input, gather(request, reply)));
}

Task<> post_run_stream(Request& request) {
  const agent::CallsHandle calls = request.service.calls(request.context);
  Exchange& exchange = request.exchange;
  FrameSource frames(exchange);
  StreamInput input(frames);
  const std::string json = co_await frames.expect(FrameType::kRequest);
  agent::Call call = co_await read_off_loop(request, json, read_stream_call);
  call.code = co_await frames.expect(FrameType::kCode);
  request.hold(json.size() + call.code.size());

  const agent::Output output = [&](const agent::Event& event) {
    return exchange.reply_piece(kFramesType, frame_of(event),
                                std::holds_alternative<agent::Outcome>(event));
  };
  std::string failure;
  try {
    co_await request.unless_hung_up(
        agent::first_of(calls.run(std::move(call), input, output), send_heartbeats(exchange)));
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
