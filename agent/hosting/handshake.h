// mayfly's own side of MCP's handshake. It needs no agent, so `mayfly mcp` can answer at once.
#pragma once

#include <optional>
#include <string>

#include "agent/hosting/rpc.h"

namespace mayfly::agent::hosting {

/// Nothing unless the request is initialize, server/discover or ping. Throws RpcError.
std::optional<Message> answer_handshake(const Message& request);

/// The params of initialize where mayfly itself is the client.
std::string own_initialize_params();

/// What a handshake with these params settles on.
std::string_view negotiated_revision(std::string_view params);

/// Adds what the modern revision wants in every result, and in one that may be cached.
std::string as_modern(std::string_view result, bool is_cacheable);

}  // namespace mayfly::agent::hosting
