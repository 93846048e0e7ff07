// Our own MCP server: run_code and the other tools.
#pragma once

#include <memory>

#include "agent/hosting/session_context.h"

namespace mayfly::api::mcp {

std::unique_ptr<Server> make_own_server(std::shared_ptr<SessionContext> context);

}  // namespace mayfly::api::mcp
