// MCP's routes. The protocol's own specification describes them, so openapi.json does not.
#pragma once

#include "api/server/route.h"

namespace mayfly::api::mcp {

struct State;

Routes routes(State& state);

/// Where the request's client reaches us.
std::string agent_url_of(const Request& request);

/// /mcp and /mcp/NAME: Streamable HTTP.
Task<> serve_endpoint(State& state, Request& request);

/// The other end of `mayfly mcp`.
Task<> serve_stream(State& state, Request& request);

}  // namespace mayfly::api::mcp
