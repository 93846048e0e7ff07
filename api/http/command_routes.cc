// Commands and interpreter sessions in a sandbox.

#include <nlohmann/json.hpp>

#include "agent/net/base64.h"
#include "agent/sandbox/fields.h"
#include "api/http/handlers.h"
#include "api/server/events.h"
#include "api/wire/run_request.h"
#include "api/wire/sandbox_json.h"

namespace mayfly::api::http {
namespace {

namespace guest = protocol::guest;

/// Returns the limit of each stream. Room is taken now, while a refusal still means that nothing
/// ran.
std::size_t hold_output(Request& request, const base::Value& body) {
  const std::size_t limit = agent::read_output_limit(body, request.config().limits);
  request.hold(2 * limit);
  return limit;
}

struct CommandEvents {
  Request& request;
  bool in_base64 = false;
  WholeCharacters out;
  WholeCharacters err;

  Task<> send(agent::Event event) {
    if (const auto* chunk = std::get_if<guest::Stdout>(&event)) {
      co_await send_chunk("stdout", encode(chunk->bytes, out));
    } else if (const auto* errors = std::get_if<guest::Stderr>(&event)) {
      co_await send_chunk("stderr", encode(errors->bytes, err));
    } else if (const auto* outcome = std::get_if<agent::Outcome>(&event)) {
      co_await send_chunk("stdout", out.rest());
      co_await send_chunk("stderr", err.rest());
      co_await send_event(request, "exit", exit_json(*outcome), true);
    }
  }

  std::string encode(std::string_view bytes, WholeCharacters& stream) const {
    return in_base64 ? agent::to_base64(bytes) : stream.pass(bytes);
  }

  Task<> send_chunk(std::string_view name, std::string chunk) {
    if (!chunk.empty()) {
      const base::Json data = {{"chunk", std::move(chunk)}};
      co_await send_event(request, name, data);
    }
  }
};

}  // namespace

Task<> post_exec(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only(
      {"cmd", "timeout_seconds", "cwd", "env", "stdin", "encoding", "max_output_bytes"});
  const std::string stdin_bytes = agent::read_text(body, "stdin");
  agent::BufferedInput input(stdin_bytes);
  RunReply reply(hold_output(request, body), agent::wants_base64(body), RunReply::Form::kCommand);
  co_await request.unless_hung_up(
      sandbox.exec(read_exec(body, request.config().limits), input, gather(request, reply)));
}

Task<> post_exec_stream(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"cmd", "timeout_seconds", "cwd", "env", "stdin", "encoding"});
  const std::string stdin_bytes = agent::read_text(body, "stdin");
  agent::BufferedInput input(stdin_bytes);
  CommandEvents events{request, agent::wants_base64(body)};
  const agent::Output output = [&](agent::Event event) { return events.send(std::move(event)); };
  co_await stream_events(request,
                         sandbox.exec(read_exec(body, request.config().limits), input, output));
}

Task<> post_session(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"language", "env"});
  const auto language = body.find("language");
  if (language && language_named(language->string()) != guest::Language::kPython) {
    language->reject("must be \"python\": sessions have no other");
  }
  const std::string id = co_await sandbox.open_session(agent::read_env(body));
  const base::Json session = {{"id", id}, {"language", "python"}};
  co_await request.reply(session, 201);
}

Task<> post_cell(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"code", "timeout_ms", "max_output_bytes"});
  agent::BufferedInput input;
  RunReply reply(hold_output(request, body), false, RunReply::Form::kCell);
  co_await request.unless_hung_up(sandbox.run_cell(
      read_cell(request.ids.at(1), body, request.config().limits), input, gather(request, reply)));
}

Task<> delete_session(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  co_await sandbox.close_session(request.ids.at(1));
  co_await request.reply_no_content();
}

}  // namespace mayfly::api::http
