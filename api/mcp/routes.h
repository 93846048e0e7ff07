// MCP's routes, and which web pages may use them. The protocol's own specification describes them,
// so openapi.json does not.
#pragma once

#include "agent/hosting/hosting.h"
#include "api/mcp/result_files.h"
#include "api/server/server.h"

namespace mayfly::api::mcp {

/// The URL by which the request's client reaches this agent.
std::string agent_url_of(const Request& request);

/// Throws kForbidden if the request comes from a page that may not use MCP.
void check_origin(const Request& request);

/// What the routes work with, for as long as the agent runs.
struct State {
  explicit State(Hosting& shared)
      : hosting(shared), links(shared.service.config().state_dir, shared.service.id_prefix()) {}

  /// Runs the front doors, and meanwhile drops the links that have expired.
  Task<> during(Task<> front_doors);

  /// Throws kForbidden if the client's key lacks a scope that the spec needs.
  std::shared_ptr<Session> open_session(Spec spec, std::shared_ptr<Client> client);

  Hosting& hosting;
  FileLinks links;
};

Routes routes(State& state);

/// /mcp and /mcp/NAME: Streamable HTTP.
Task<> serve_endpoint(State& state, Request& request);

/// The other end of `mayfly mcp`.
Task<> serve_stream(State& state, Request& request);

}  // namespace mayfly::api::mcp
