#include "api/server/events.h"

#include <nlohmann/json.hpp>

#include "agent/async/worker.h"
#include "api/wire/errors.h"

namespace mayfly::api {
namespace {

Task<> keep_alive(Exchange& exchange) {
  while (true) {
    co_await agent::sleep_for(kCommentInterval);
    co_await exchange.reply_piece(kEventsType, ":\n\n", false);
  }
}

Task<> add_to_reply(agent::Event event, RunReply& reply, Request& request) {
  const bool last = std::holds_alternative<agent::Outcome>(event);
  reply.add(std::move(event));
  if (last) {
    std::string text;
    std::function<void()> job = [&] {
      text = reply.json();
      // Room for the line's end, which would otherwise have the text copied on the loop.
      text.reserve(text.size() + 1);
    };
    co_await agent::run_off_loop(request.caller().tenant, reply.added_bytes(), std::move(job));
    co_await request.exchange.reply_json(200, std::move(text));
  }
}

}  // namespace

Task<> send_event(Request& request, std::string_view name, const base::Json& data, bool last) {
  // In ASCII, because some clients split lines at Unicode's own separators too.
  const std::string json = data.dump(-1, ' ', true, base::Json::error_handler_t::replace);
  const std::string label = name.empty() ? "" : fmt::format("event: {}\n", name);
  return request.exchange.reply_piece(kEventsType, fmt::format("{}data: {}\n\n", label, json),
                                      last);
}

Task<> open_events(Request& request) {
  return request.exchange.reply_piece(kEventsType, "", false);
}

Task<> stream_events(Request& request, Task<> sender) {
  base::Json failure;
  try {
    co_await request.unless_hung_up(
        agent::first_of(std::move(sender), keep_alive(request.exchange)));
  } catch (const std::exception& error) {
    if (!request.exchange.has_replied()) {
      throw;
    }
    failure = base::Json::parse(error_json(as_error(error)));
  }
  if (!failure.is_null()) {
    co_await send_event(request, "error", failure, true);
  }
  co_await request.exchange.reply_piece(kEventsType, "", true);
}

base::Json exit_json(const agent::Outcome& outcome) {
  base::Json json = outcome_json(outcome);
  json.erase("timings");
  json.erase("truncated");
  return json;
}

agent::Output gather(Request& request, RunReply& reply) {
  return [&](agent::Event event) { return add_to_reply(std::move(event), reply, request); };
}

}  // namespace mayfly::api
