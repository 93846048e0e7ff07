#include "api/server/json_call.h"

#include "agent/async/worker.h"

namespace mayfly::api {
namespace {

Task<> add(agent::Event event, RunReply& reply, Request& request) {
  const bool last = std::holds_alternative<agent::Outcome>(event);
  reply.add(std::move(event));
  if (last) {
    std::string text;
    std::function<void()> job = [&] { text = reply.json(); };
    co_await agent::run_off_loop(request.caller().tenant, reply.added_bytes(), std::move(job));
    co_await request.exchange.reply_json(200, std::move(text));
  }
}

}  // namespace

agent::Output gather(Request& request, RunReply& reply) {
  return [&](agent::Event event) { return add(std::move(event), reply, request); };
}

}  // namespace mayfly::api
