// Which web pages may use MCP, and the CORS fields that make a browser let them.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::mcp {

/// The URL by which the request's client reaches this agent.
std::string agent_url_of(const Request& request);

/// Throws kForbidden if the request comes from a page that may not use MCP.
void check_origin(const Request& request);

/// Lets a page that may use MCP read whatever reply follows, even one that refuses its key.
void add_cors_fields(Request& request);

/// A browser sends its preflight with no key.
agent::Task<> serve_preflight(Request& request);

}  // namespace mayfly::api::mcp
