// MCP's Streamable HTTP transport, in both eras.

#include <nlohmann/json.hpp>

#include "agent/async/worker.h"
#include "agent/net/base64.h"
#include "api/mcp/routes.h"
#include "api/server/events.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

using base::ErrorKind;

Spec spec_for(const State& state, const Request& request) {
  if (!request.ids.empty() && !request.ids.front().empty()) {
    return state.hosting.named_spec(request.ids.front());
  }
  base::Json json = base::Json::object();
  for (const auto& [name, value] : request.query()) {
    if (name == "allow") {
      json["egress"]["allow"].push_back(value);
    } else if (name == "isolation" || name == "template") {
      json[name] = value;
    } else {
      base::fail(ErrorKind::kInvalid, "\"{}\" is not a parameter. Use isolation, template or allow",
                 base::printable(name));
    }
  }
  return read_spec(base::Value::parse_json(base::to_json_text(json), "the query"),
                   request.config().limits);
}

/// The modern revision repeats parts of the body in fields, for proxies to go by.
void check_mirrored_fields(const Head& head, const Message& request) {
  const auto check = [&](std::string_view field, std::string_view expected) {
    constexpr std::string_view kMark = "=?base64?";
    std::string value(head.field(field));
    if (value.starts_with(kMark) && value.ends_with("?=")) {
      value = agent::from_base64(value.substr(kMark.size(), value.size() - kMark.size() - 2))
                  .value_or("");
    }
    if (value != expected) {
      throw RpcError(Code::kHeaderMismatch,
                     fmt::format("the header {} is missing, or differs from the body", field));
    }
  };
  check("mcp-protocol-version", string_at(request.body, {"_meta", kRevisionKey}));
  check("mcp-method", request.method);
  if (request.method == "tools/call" || request.method == "prompts/get") {
    check("mcp-name", string_at(request.body, {"name"}));
  } else if (request.method == "resources/read") {
    check("mcp-name", string_at(request.body, {"uri"}));
  }
}

int modern_status_of(const Message& response) {
  const bool is_bad = is_error_with(response, Code::kMissingCapability) ||
                      is_error_with(response, Code::kUnsupportedRevision);
  return is_error_with(response, Code::kMethodNotFound) ? 404 : is_bad ? 400 : 200;
}

class Endpoint {
 public:
  Endpoint(State& state, Request& request)
      : request_(request),
        head_(request.exchange.head()),
        state_(state),
        sessions_(state_.hosting.sessions),
        spec_(spec_for(state, request)),
        endpoint_(request.caller().key_id + " " + head_.target),
        session_id_(head_.field("mcp-session-id")) {}

  Task<> serve() {
    request_.exchange.add_field("X-Accel-Buffering", "no");
    if (head_.method == "POST") {
      co_await post();
      co_return;
    }
    const bool speaks_unasked = !spec_.command.empty() || spec_.isolation != Isolation::kCall;
    if (session_id_.empty() ||
        !(head_.method == "DELETE" || (head_.method == "GET" && speaks_unasked))) {
      request_.exchange.add_field("Allow", "POST");
      const RpcError error(Code::kInvalidRequest, "send MCP's messages here with POST");
      co_await request_.exchange.reply_json(405, error_of("", error).text());
      co_return;
    }
    const std::shared_ptr<Session> session = find_session();
    if (head_.method == "DELETE") {
      sessions_.end(session_id_);
      co_await request_.reply_no_content();
    } else {
      co_await open_events(request_);
      co_await request_.unless_hung_up(relay(session->client().outbox));
      co_await send_piece("", true);
    }
  }

 private:
  Task<> post() {
    const std::string text = co_await request_.text();
    Message message;
    std::shared_ptr<Session> session;
    std::string refusal;
    try {
      if (text.size() > kMaxMessageBytes) {
        base::fail(ErrorKind::kTooLarge, "a message can have {} MiB",
                   kMaxMessageBytes / base::kMiB);
      }
      std::function<void()> parse = [&] { message = parse_message(text); };
      co_await agent::run_off_loop(request_.caller().tenant, text.size(), std::move(parse));
      session = session_for(message);
    } catch (const RpcError& error) {
      refusal = error_of(message.id, error).text();
    }
    if (!session) {
      co_await request_.exchange.reply_json(400, std::move(refusal));
    } else if (message.kind != Message::Kind::kRequest) {
      session->receive(std::move(message));
      co_await request_.exchange.reply(202, "application/json", "");
    } else {
      co_await answer(*session, std::move(message));
    }
  }

  std::shared_ptr<Session> session_for(const Message& message) {
    const std::string_view revision = head_.field("mcp-protocol-version");
    is_modern_ = !claimed_revision(message).empty() || revision == kModernRevision;
    if (is_modern_ && message.kind == Message::Kind::kRequest) {
      if (claimed_revision(message).empty() &&
          string_at(message.body, {"_meta", kRevisionKey}).empty()) {
        throw RpcError(Code::kInvalidParams, fmt::format("\"_meta\" needs \"{}\"", kRevisionKey));
      }
      check_mirrored_fields(head_, message);
      if (spec_.isolation != Isolation::kCall) {
        throw handshake_needed("this server keeps state from one request to the next");
      }
    }
    if (is_modern_) {
      return open_session();
    }
    if (message.method == "initialize" && message.kind == Message::Kind::kRequest) {
      std::shared_ptr<Session> session = open_session();
      session_id_ = sessions_.add(session, endpoint_);
      request_.exchange.add_field("Mcp-Session-Id", session_id_);
      return session;
    }
    if (session_id_.empty() || !(revision.empty() || is_handshake_revision(revision))) {
      throw RpcError(Code::kInvalidRequest, session_id_.empty()
                                                ? "Mcp-Session-Id is missing. Start with initialize"
                                                : "that MCP-Protocol-Version is not supported");
    }
    return find_session();
  }

  std::shared_ptr<Session> open_session() {
    return state_.open_session(
        spec_, std::make_shared<Client>(request_.caller(), agent_url_of(request_), false));
  }

  std::shared_ptr<Session> find_session() {
    std::shared_ptr<Session> session = sessions_.find(session_id_, endpoint_);
    // The session was idle, or the agent has restarted.
    if (!session &&
        find_session_sandbox(state_.hosting, request_.caller(), endpoint_ + " " + session_id_)) {
      session = open_session();
      sessions_.add(session, endpoint_, session_id_);
      session->client().has_called_before = true;
      const std::string revision = json_string(head_.field("mcp-protocol-version"));
      session->receive(
          notification_of("initialize", with_text_at("{}", {"protocolVersion"}, revision)));
    }
    if (!session) {
      base::fail(ErrorKind::kNotFound, "that MCP session has ended. Start with initialize");
    }
    return session;
  }

  /// The reply is one JSON document, unless something has to be sent before that is ready.
  Task<> answer(Session& session, Message request) {
    const bool opens_session = !is_modern_ && request.method == "initialize";
    Outbox related;
    std::optional<Message> response;
    Task<> responding = respond(session.answer(std::move(request), related), response, related);
    Task<> work = head_.field("accept").contains("text/event-stream")
                      ? agent::both(std::move(responding), relay(related))
                      : std::move(responding);
    co_await request_.unless_hung_up(std::move(work));
    if (opens_session && (!response || response->kind == Message::Kind::kError)) {
      sessions_.end(session_id_);
    }
    if (response && !request_.exchange.has_replied()) {
      const int status = is_modern_ ? modern_status_of(*response) : 200;
      co_await request_.exchange.reply_json(status, response->text());
    } else {
      std::string last = response ? event_of(response->text()) : "";
      co_await send_piece(std::move(last), true);
    }
  }

  static Task<> respond(Task<std::optional<Message>> answering, std::optional<Message>& response,
                        Outbox& related) {
    response = co_await std::move(answering);
    related.close();
  }

  Task<> relay(Outbox& outbox) {
    while (!outbox.is_empty() || !outbox.is_closed()) {
      const bool is_ready = co_await agent::within(kCommentInterval, outbox.until_filled());
      if (!outbox.is_empty() || !is_ready) {
        std::string piece = outbox.is_empty() ? ":\n\n" : event_of(outbox.pop().text);
        co_await send_piece(std::move(piece), false);
      }
    }
  }

  static std::string event_of(const std::string& message) {
    return "event: message\ndata: " + message + "\n\n";
  }

  Task<> send_piece(std::string bytes, bool last) {
    return request_.exchange.reply_piece(kEventsType, std::move(bytes), last);
  }

  Request& request_;
  const Head& head_;
  State& state_;
  SessionTable& sessions_;
  const Spec spec_;
  const std::string endpoint_;
  std::string session_id_;
  bool is_modern_ = false;
};

}  // namespace

Task<> serve_endpoint(State& state, Request& request) {
  const std::string session_id = base::fold(request.exchange.head().field("mcp-session-id"));
  if (!session_id.empty()) {
    request.service.locate_id(request.context, session_id);
  } else if (!request.ids.empty()) {
    // Clients may share a named server's VM, and its pinned tools are on one host.
    request.service.locate_name(request.context, request.ids.front());
  }
  check_origin(request);
  Endpoint endpoint(state, request);
  co_await endpoint.serve();
}

}  // namespace mayfly::api::mcp
