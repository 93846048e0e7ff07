// What MCP's routes work with, for as long as the agent runs.
#pragma once

#include <memory>

#include "agent/hosting/hosting.h"
#include "api/mcp/file_links.h"

namespace mayfly::api::mcp {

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

}  // namespace mayfly::api::mcp
