// A command with two-way streams, over a WebSocket.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "api/server/events.h"
#include "api/wire/errors.h"
#include "api/wire/sandbox_json.h"
#include "api/wire/websocket.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

namespace guest = protocol::guest;
using base::ErrorKind;

constexpr std::string_view kVariablePrefix = "env.";

/// The query stands for the body of an exec, and is checked as one.
guest::Exec read_exec_query(const Request& request) {
  base::Json body = {{"cmd", ""}};
  for (const auto& [name, value] : request.query()) {
    if (name.starts_with(kVariablePrefix)) {
      body["env"][name.substr(kVariablePrefix.size())] = value;
    } else if (name == "cmd" || name == "cwd") {
      body[name] = value;
    } else if (name == "timeout_seconds") {
      const auto number = base::Json::parse(value, nullptr, false);
      body[name] = number.is_number() ? number : base::Json(value);
    } else if (name != "tty" && name != "rows" && name != "cols") {
      base::fail(ErrorKind::kInvalid, "\"{}\" is not a parameter of this route",
                 base::printable(name));
    }
  }
  guest::Exec exec =
      read_exec(base::Value::parse_cbor(base::to_cbor(body), "the query"), request.config().limits);
  if (!body.contains("timeout_seconds")) {
    exec.timeout = {};
  }
  if (!request.query("tty") || request.flag("tty")) {
    guest::Resize& size = exec.terminal.emplace();
    size.rows = request.number("rows", 1, UINT16_MAX).value_or(size.rows);
    size.columns = request.number("cols", 1, UINT16_MAX).value_or(size.columns);
  } else if (exec.command.empty()) {
    base::fail(ErrorKind::kInvalid, "\"cmd\" is needed when there is no terminal");
  }
  return exec;
}

guest::Message read_control(std::string_view text) {
  const auto json = base::Value::parse_json(text, "a text message", kMaxRequestValues);
  if (json["type"].string() == "eof") {
    return guest::StdinEnd();
  }
  if (json["type"].string() != "resize") {
    json["type"].reject("must be \"resize\" or \"eof\"");
  }
  return guest::Resize{.rows = json["rows"].integer<std::uint16_t>(),
                       .columns = json["cols"].integer<std::uint16_t>()};
}

class Terminal : public agent::Input {
 public:
  explicit Terminal(agent::Stream socket) : socket_(std::move(socket)) {}

  WebSocket& socket() { return socket_; }

  Task<std::optional<guest::Message>> next_file_part() override { co_return std::nullopt; }

  Task<guest::Message> next_input() override {
    auto received = co_await socket_.receive();
    if (!received) {
      // until_gone() is about to cancel the command, which must not see an end of file first.
      co_await agent::until_cancelled();
    }
    guest::Message message = received->is_text ? read_control(received->bytes)
                                               : guest::Stdin{std::move(received->bytes)};
    if (std::holds_alternative<guest::StdinEnd>(message)) {
      input_ended_.set({});
    }
    co_return message;
  }

  /// Reading must go on, or the client's close frame would not be noticed.
  Task<> drop_late_input() {
    co_await input_ended_.passed();
    for (bool open = true; open;) {
      const auto received = co_await socket_.receive();
      open = received.has_value();
    }
  }

  Task<> send(agent::Event event) {
    if (const auto* out = std::get_if<guest::Stdout>(&event)) {
      co_await send_message(false, "\1" + out->bytes);
    } else if (const auto* err = std::get_if<guest::Stderr>(&event)) {
      co_await send_message(false, "\2" + err->bytes);
    } else if (const auto* outcome = std::get_if<agent::Outcome>(&event)) {
      co_await send_last("exit", exit_json(*outcome));
    }
  }

  Task<> send_last(std::string_view type, base::Json json) {
    json["type"] = type;
    return send_message(true, base::to_json_text(json));
  }

 private:
  Task<> send_message(bool is_text, std::string bytes) {
    WebSocket::Message message{is_text, std::move(bytes)};
    // A person at a pager may take as long as they like.
    const bool sent = co_await socket_.send(std::move(message));
    if (!sent) {
      base::fail(ErrorKind::kConflict, "the client has gone");
    }
  }

  WebSocket socket_;
  agent::Deadline input_ended_;
};

}  // namespace

Task<> get_terminal(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  guest::Exec exec = read_exec_query(request);
  WebSocket::check_upgrade(request.exchange.head());
  // A sandbox that cannot run is refused while there can still be an HTTP error.
  co_await sandbox.ensure_running();

  Terminal terminal(std::move(request.exchange.upgrade()));
  co_await terminal.socket().accept(request.exchange.head());
  const agent::Output output = [&](agent::Event event) { return terminal.send(std::move(event)); };
  base::Json failure;
  try {
    co_await agent::first_of(
        sandbox.exec(std::move(exec), terminal, output),
        agent::first_of(terminal.socket().until_gone(), terminal.drop_late_input()));
  } catch (const base::Error& error) {
    failure = base::Json::parse(error_json(error));
  }
  if (!failure.is_null()) {
    co_await terminal.send_last("error", failure);
  }
  co_await terminal.socket().close();
}

}  // namespace mayfly::api::http
