#include "agent/hosting/rpc.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/version.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::size_t kMaxIdBytes = 256;

base::Value parse_document(std::string_view text) {
  try {
    return base::Value::parse_json(text, "the message");
  } catch (const base::Error& error) {
    // Without its id, the sender would wait for an answer until it timed out.
    const auto envelope = envelope_in(text);
    const bool is_request = envelope && envelope->kind == Message::Kind::kRequest;
    throw RpcError(Code::kParseError, error.what(), is_request ? envelope->id : "");
  }
}

bool is_id(const base::Json& json) {
  return (json.is_string() || json.is_number_integer()) && json.dump().size() <= kMaxIdBytes;
}

RpcError unsupported(const std::string& message, std::string_view requested, bool with_modern) {
  base::Json supported = kHandshakeRevisions;
  if (with_modern) {
    supported.insert(supported.begin(), kModernRevision);
  }
  return {Code::kUnsupportedRevision, message, "",
          base::to_json_text({{"supported", supported}, {"requested", requested}})};
}

/// Returns the name of the member that holds the body.
const char* read_envelope(const base::Json& json, Message& message) {
  const auto require = [&](bool condition, const char* complaint) {
    if (!condition) {
      // A response's id is of one of our requests. Its sender would take it for one of its own.
      const bool is_response = json.contains("result") || json.contains("error");
      throw RpcError(Code::kInvalidRequest, complaint, is_response ? "" : message.id);
    }
  };
  require(!json.is_array(), "batches are not supported. Send one message at a time");
  require(json.is_object(), "a message must be a JSON object");
  const auto id = json.find("id");
  if (id != json.end() && !(id->is_null() && json.contains("error"))) {
    require(is_id(*id), "\"id\" must be a whole number, or a string of up to 256 bytes");
    message.id = id->dump();
  }
  require(json.contains("jsonrpc") && json["jsonrpc"] == "2.0", "\"jsonrpc\" must be \"2.0\"");
  if (json.contains("method")) {
    require(json["method"].is_string(), "\"method\" must be a string");
    require(!json.contains("params") || json["params"].is_object() || json["params"].is_null(),
            "\"params\" must be an object");
    message.kind = message.id.empty() ? Message::Kind::kNotification : Message::Kind::kRequest;
    message.method = json["method"];
    return "params";
  }
  const char* body = json.contains("error") ? "error" : "result";
  require(
      json.contains(body) && json[body].is_object() && (id != json.end() || json.contains("error")),
      "a message needs a \"method\", an \"error\", or an \"id\" and a \"result\"");
  message.kind = json.contains("error") ? Message::Kind::kError : Message::Kind::kResult;
  return body;
}

base::Json own_info() { return {{"name", "mayfly"}, {"version", base::version()}}; }

}  // namespace

std::string Message::text() const {
  std::string text = R"({"jsonrpc":"2.0")";
  // JSON-RPC has null for an id that is not known, but MCP forbids that.
  if (kind != Kind::kNotification && !id.empty()) {
    text += ",\"id\":" + id;
  }
  if (kind == Kind::kResult || kind == Kind::kError) {
    return fmt::format("{},\"{}\":{}}}", text, kind == Kind::kResult ? "result" : "error", body);
  }
  return fmt::format("{},\"method\":{}{}{}}}", text, json_string(method),
                     body.empty() ? "" : ",\"params\":", body);
}

Message parse_message(std::string_view text) {
  const std::optional<std::string> repaired = without_lone_surrogates(text);
  if (repaired) {
    text = *repaired;
  }
  Message message{.was_repaired = repaired.has_value()};
  const char* name = read_envelope(parse_document(text).json(), message);
  const std::string_view body = text_at(text.substr(text.find('{')), {name});
  message.body = body == "null" ? "" : body;
  // In valid JSON they can only be blank space.
  std::ranges::replace_if(message.body, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return message;
}

std::optional<Message> envelope_in(const Outline& outline) {
  const base::Json json = base::Json::parse(outline.text(), nullptr, false);
  if (!json.contains("jsonrpc") || !json.contains("id") || !is_id(json["id"])) {
    return std::nullopt;
  }
  return Message{json.contains("method") ? Message::Kind::kRequest : Message::Kind::kResult,
                 json["id"].dump()};
}

std::optional<Message> envelope_in(std::string_view text) {
  Outline outline;
  outline.feed(text);
  return envelope_in(outline);
}

Message request_of(std::string method, std::string params) {
  return {Message::Kind::kRequest, "", std::move(method), std::move(params)};
}

Message notification_of(std::string method, std::string params) {
  return {Message::Kind::kNotification, "", std::move(method), std::move(params)};
}

Message result_of(std::string id, std::string result) {
  return {Message::Kind::kResult, std::move(id), "", std::move(result)};
}

Message error_of(std::string id, const std::exception& error) {
  const auto* ours = dynamic_cast<const RpcError*>(&error);
  const auto* failure = dynamic_cast<const base::Error*>(&error);
  const bool is_invalid = failure != nullptr && failure->kind() == base::ErrorKind::kInvalid;
  const Code code = ours != nullptr ? ours->code
                    : is_invalid    ? Code::kInvalidParams
                                    : Code::kInternalError;
  std::string body =
      base::to_json_text({{"code", std::to_underlying(code)}, {"message", error.what()}});
  if (ours != nullptr) {
    body = with_text_at(body, {"data"}, ours->data);
    id = id.empty() ? ours->id : id;
  }
  return {Message::Kind::kError, std::move(id), "", std::move(body)};
}

bool is_error_with(const Message& response, Code code) {
  return response.kind == Message::Kind::kError &&
         text_at(response.body, {"code"}) == std::to_string(std::to_underlying(code));
}

std::string with_text_item(std::string_view result, std::string_view text) {
  const auto content = items_of(text_at(result, {"content"}));
  std::vector<std::string> items(content.begin(), content.end());
  items.push_back(with_text_at(R"({"type":"text"})", {"text"}, json_string(text)));
  return with_text_at(result, {"content"}, array_of(items));
}

std::string claimed_revision(const Message& request) {
  const std::string_view meta = text_at(request.body, {"_meta"});
  std::string revision = string_at(meta, {kRevisionKey});
  if (revision.empty() || is_handshake_revision(revision)) {
    return "";
  }
  if (revision != kModernRevision) {
    throw unsupported("that revision of MCP is not supported", revision.substr(0, 100), true);
  }
  if (!text_at(meta, {kCapabilitiesKey}).starts_with('{')) {
    throw RpcError(Code::kInvalidParams, fmt::format("\"_meta\" needs \"{}\"", kCapabilitiesKey));
  }
  return revision;
}

bool is_handshake_revision(std::string_view revision) {
  return std::ranges::find(kHandshakeRevisions, revision) != kHandshakeRevisions.end();
}

RpcError handshake_needed(std::string_view why) {
  return unsupported(fmt::format("{}, so start with initialize", why), kModernRevision, false);
}

RpcError no_such_method(std::string_view method) {
  return {Code::kMethodNotFound, fmt::format("there is no method {}", base::printable(method))};
}

RpcError no_such_tool(std::string_view tool) {
  return {Code::kInvalidParams, fmt::format("there is no tool \"{}\"", base::printable(tool))};
}

void LineSplitter::feed(std::string_view bytes, const Take& take) {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, bytes.find('\n'));
    const bool is_whole = piece.size() < bytes.size();
    bytes.remove_prefix(piece.size() + (is_whole ? 1 : 0));
    if (!is_too_long_ && line_.size() + piece.size() > kMaxMessageBytes) {
      is_too_long_ = true;
      outline_ = {};
      outline_.feed(std::exchange(line_, {}));
    }
    if (is_too_long_) {
      outline_.feed(piece);
    } else {
      line_ += piece;
    }
    if (!is_whole) {
      break;
    }
    if (std::exchange(is_too_long_, false)) {
      take(std::nullopt);
    } else if (const std::string line = std::exchange(line_, {}); !base::trim(line).empty()) {
      take(base::trim(line));
    }
  }
}

std::optional<Message> answer_handshake(const Message& request) {
  const bool is_modern = !claimed_revision(request).empty();
  base::Json result = {{"capabilities", {{"tools", base::Json::object()}}}};
  if (request.method == "initialize") {
    if (string_at(request.body, {"protocolVersion"}).empty()) {
      throw RpcError(Code::kInvalidParams, "\"protocolVersion\" must be a string");
    }
    result["protocolVersion"] = negotiated_revision(request.body);
    result["serverInfo"] = own_info();
    return result_of(request.id, base::to_json_text(result));
  }
  if (request.method == "server/discover") {
    result["supportedVersions"] = base::Json::array({kModernRevision});
    return result_of(request.id, as_modern(base::to_json_text(result), true));
  }
  if (request.method == "ping" && !is_modern) {
    return result_of(request.id, "{}");
  }
  return std::nullopt;
}

std::string own_initialize_params() {
  return base::to_json_text({{"protocolVersion", kHandshakeRevisions.front()},
                             {"capabilities", base::Json::object()},
                             {"clientInfo", own_info()}});
}

std::string_view negotiated_revision(std::string_view params) {
  const auto* found =
      std::ranges::find(kHandshakeRevisions, string_at(params, {"protocolVersion"}));
  return found == kHandshakeRevisions.end() ? kHandshakeRevisions.front() : *found;
}

std::string as_modern(std::string_view result, bool is_cacheable) {
  std::string modern = with_text_at(result, {"_meta", "io.modelcontextprotocol/serverInfo"},
                                    base::to_json_text(own_info()));
  if (is_cacheable) {
    modern = with_text_at(with_text_at(modern, {"ttlMs"}, "0"), {"cacheScope"}, "\"private\"");
  }
  return with_text_at(modern, {"resultType"}, "\"complete\"");
}

}  // namespace mayfly::agent::hosting
