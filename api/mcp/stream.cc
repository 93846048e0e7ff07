// The agent's end of `mayfly mcp`: one session, for as long as the request lasts.

#include "agent/async/worker.h"
#include "api/mcp/routes.h"
#include "api/server/frame_source.h"
#include "base/random.h"
#include "base/scope_exit.h"

namespace mayfly::api::mcp {
namespace {

/// Only a write reveals a client whose machine has gone.
constexpr std::chrono::seconds kHeartbeatInterval{30};

class CommandStream {
 public:
  CommandStream(State& state, Request& request)
      : state_(state),
        request_(request),
        client_(std::make_shared<Client>(request.caller(), agent_url_of(request), true)),
        outbox_(client_->outbox) {}

  Task<> serve() {
    co_await agent::within(Exchange::kPatience, frames_.advance());
    if (!frames_.is(Frame::kSpec)) {
      base::fail(base::ErrorKind::kInvalid, "the stream must start with a frame of type R");
    }
    const base::Value json = co_await request_.parse(frames_.payload());
    request_.hold(frames_.payload().size());
    session_ = state_.open_session(read_spec(json, request_.config().limits), client_);
    const base::ScopeExit leave([this] { client_->leave(); });
    client_->secret = base::random_hex(16);
    co_await agent::first_of(requests_.during(agent::first_of(read(), close_when_done())), write());
  }

 private:
  Task<> read() {
    while (true) {
      co_await outbox_.until_room();
      co_await frames_.advance();
      if (frames_.is(Frame::kMessage)) {
        co_await take_message(frames_.payload());
      } else if (frames_.is(Frame::kIdentity)) {
        const base::Value json = co_await request_.parse(frames_.payload());
        client_->has_called_before = json["has_called_before"].boolean();
        client_->secret = request_.caller().key_id + " stream " + json["secret"].string();
      } else if (frames_.is(Frame::kFileJob)) {
        client_->end_file_job(co_await request_.parse(frames_.payload()));
      } else if (frames_.is(Frame::kEnd) || frames_.has_ended()) {
        // A connection that only breaks may be made again, so it does not end the session.
        client_->is_done = true;
        input_ended_.set({});
      }
      if (frames_.has_ended()) {
        co_await agent::until_cancelled();
      }
    }
  }

  Task<> take_message(std::string_view text) {
    Message message;
    try {
      if (text.size() > kMaxMessageBytes) {
        throw RpcError(Code::kInvalidRequest, "the message is too large");
      }
      std::function<void()> parse = [&] { message = parse_message(text); };
      co_await agent::run_off_loop(request_.caller().tenant, text.size(), std::move(parse));
      if (message.kind != Message::Kind::kRequest) {
        session_->receive(std::move(message));
        co_return;
      }
      // The stream may outlast its key, and its requests count as others do.
      const std::string key(request_.key());
      co_await request_.service.authenticate(request_.context, key);
      auto held = request_.service.reserve_memory(request_.caller(), text.size());
      requests_.start(respond(session_->answer(std::move(message), outbox_), std::move(held)));
    } catch (const std::exception& error) {
      outbox_.post(Frame::kMessage, error_of(message.id, error).text());
    }
  }

  Task<> respond(Task<std::optional<Message>> answering, agent::Quotas::Share) {
    const std::optional<Message> response = co_await std::move(answering);
    if (response) {
      outbox_.post(Frame::kMessage, response->text());
    }
  }

  Task<> close_when_done() {
    co_await input_ended_.passed();
    co_await requests_.until_empty();
    outbox_.close();
    co_await agent::until_cancelled();
  }

  Task<> write() {
    for (bool last = false; !last;) {
      std::string bytes = outbox_.is_empty() ? frame_of(Frame::kHeartbeat) : "";
      while (!outbox_.is_empty()) {
        const Outbox::Item item = outbox_.pop();
        bytes += frame_of(item.type, item.text);
      }
      last = outbox_.is_closed();
      co_await request_.exchange.reply_piece(kFramesType, std::move(bytes), last);
      co_await agent::within(kHeartbeatInterval, outbox_.until_filled());
    }
  }

  State& state_;
  Request& request_;
  std::shared_ptr<Client> client_;
  Outbox& outbox_;
  std::shared_ptr<Session> session_;
  FrameSource frames_{request_.exchange};
  agent::Deadline input_ended_;
  agent::TaskGroup requests_;
};

}  // namespace

Task<> serve_stream(State& state, Request& request) {
  request.service.locate_wanted_host(request.context);
  CommandStream stream(state, request);
  co_await stream.serve();
}

}  // namespace mayfly::api::mcp
