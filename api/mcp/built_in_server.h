// mayfly's own MCP server: run_code and the other built-in tools.
#pragma once

#include <memory>

#include "agent/hosting/session.h"
#include "api/mcp/file_links.h"

namespace mayfly::api::mcp {

std::unique_ptr<Server> make_built_in_server(SessionContextRef context, FileLinks& links);

}  // namespace mayfly::api::mcp
