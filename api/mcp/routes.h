// MCP's routes. The protocol's own specification describes them, so openapi.json does not.
#pragma once

#include <span>

#include "api/http/routes.h"

namespace mayfly::api::mcp {

using agent::Task;

std::span<const http::Route> routes();

/// Where the request's client reaches us.
std::string agent_url_of(const Request& request);

/// /mcp and /mcp/NAME: Streamable HTTP.
Task<> serve_endpoint(Request& request);

/// The other end of `mayfly mcp`.
Task<> serve_stream(Request& request);

}  // namespace mayfly::api::mcp
