#include "api/http/json_call.h"

#include "agent/async/off_loop.h"

namespace mayfly::api::http {
namespace {

namespace guest = protocol::guest;

std::string take_chunk(std::string_view& bytes) {
  std::string chunk(bytes.substr(0, protocol::kChunkSize));
  bytes.remove_prefix(chunk.size());
  return chunk;
}

Task<> add(agent::Event event, RunReply& reply, Request& request) {
  const bool last = std::holds_alternative<agent::Outcome>(event);
  reply.add(std::move(event));
  if (last) {
    std::string text;
    std::function<void()> job = [&] { text = reply.json(); };
    co_await agent::run_off_loop(request.caller.tenant, reply.added_bytes(), std::move(job));
    co_await request.exchange.reply_json(200, std::move(text));
  }
}

}  // namespace

Task<std::optional<guest::Message>> JsonInput::next_file_part() {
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

Task<guest::Message> JsonInput::next_input() {
  guest::Message message = guest::StdinEnd();
  if (!stdin_.empty()) {
    message = guest::Stdin{take_chunk(stdin_)};
  }
  co_return message;
}

agent::Output gather(Request& request, RunReply& reply) {
  return [&](agent::Event event) { return add(std::move(event), reply, request); };
}

}  // namespace mayfly::api::http
