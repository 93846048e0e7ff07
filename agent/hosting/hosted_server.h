// A proxy for someone else's MCP server, which runs in a VM for each call, session, tenant or
// server.
#pragma once

#include <memory>

#include "agent/hosting/session.h"

namespace mayfly::agent::hosting {

std::unique_ptr<Server> make_hosted_server(SessionContextRef context);

}  // namespace mayfly::agent::hosting
