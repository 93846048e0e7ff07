// JSON-RPC messages as MCP has them, its revisions, and mayfly's own side of its handshake.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "agent/hosting/json_text.h"
#include "base/units.h"

namespace mayfly::agent::hosting {

/// The official Node client drops a connection that brings much more.
inline constexpr std::size_t kMaxMessageBytes = 8 * base::kMiB;

/// Has no handshake and no sessions: each request claims it in its "_meta".
inline constexpr std::string_view kModernRevision = "2026-07-28";
/// Newest first.
inline constexpr std::array<std::string_view, 5> kHandshakeRevisions = {
    "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2024-10-07"};

inline constexpr std::string_view kRevisionKey = "io.modelcontextprotocol/protocolVersion";
inline constexpr std::string_view kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";

enum class Code : std::int16_t {
  kParseError = -32700,
  kInvalidRequest = -32600,
  kMethodNotFound = -32601,
  kInvalidParams = -32602,
  kInternalError = -32603,
  kHeaderMismatch = -32020,
  kMissingCapability = -32021,
  kUnsupportedRevision = -32022,
};

struct RpcError : std::runtime_error {
  RpcError(Code error_code, const std::string& message, std::string request_id = {},
           std::string details = {})
      : std::runtime_error(message),
        code(error_code),
        id(std::move(request_id)),
        data(std::move(details)) {}

  Code code;
  /// Both are JSON, or empty. The id is of a request that could not be parsed whole.
  std::string id;
  std::string data;
};

struct Message {
  enum class Kind : std::uint8_t { kRequest, kNotification, kResult, kError };

  Kind kind = Kind::kNotification;
  /// As JSON. Empty in a notification, and in an error that has none.
  std::string id;
  std::string method;
  /// The params, the result or the error: a JSON object as it was sent, or empty.
  std::string body;
  /// Whether U+FFFD stands in it for something that was not Unicode.
  bool was_repaired = false;

  /// One line, without its end.
  std::string text() const;
};

/// Replaces lone surrogates. Throws RpcError.
Message parse_message(std::string_view text);

/// For a message that cannot be read whole: its id, and whether it is a request or else a response,
/// which is given as kResult. Nothing if it has no id, or is no message at all.
std::optional<Message> envelope_in(const Outline& outline);
std::optional<Message> envelope_in(std::string_view text);

Message request_of(std::string method, std::string params);
Message notification_of(std::string method, std::string params);
Message result_of(std::string id, std::string result);

/// Anything but an RpcError is an internal error, or bad params if that is what it is about.
Message error_of(std::string id, const std::exception& error);

bool is_error_with(const Message& response, Code code);

/// A tool's result, with one more item of text for the model at its end.
std::string with_text_item(std::string_view result, std::string_view text);

/// Empty for a request that follows a handshake. Throws RpcError for a claim that we cannot serve.
std::string claimed_revision(const Message& request);

bool is_handshake_revision(std::string_view revision);

/// What makes a client that knows both eras fall back to the handshake.
RpcError handshake_needed(std::string_view why);

RpcError no_such_method(std::string_view method);
RpcError no_such_tool(std::string_view tool);

/// Cuts a stream into the lines that messages are.
class LineSplitter {
 public:
  /// A line over kMaxMessageBytes is given as nothing. Blank ones are passed over.
  using Take = std::function<void(std::optional<std::string_view>)>;

  void feed(std::string_view bytes, const Take& take);

  /// Of the line that is being given as nothing.
  const Outline& outline() const { return outline_; }

 private:
  std::string line_;
  bool is_too_long_ = false;
  Outline outline_;
};

/// Nothing unless the request is initialize, server/discover or ping. Throws RpcError. It needs no
/// agent, so `mayfly mcp` can answer at once.
std::optional<Message> answer_handshake(const Message& request);

/// The params of initialize where mayfly itself is the client.
std::string own_initialize_params();

/// What a handshake with these params settles on.
std::string_view negotiated_revision(std::string_view params);

/// Adds what the modern revision wants in every result, and in one that may be cached.
std::string as_modern(std::string_view result, bool is_cacheable);

}  // namespace mayfly::agent::hosting
