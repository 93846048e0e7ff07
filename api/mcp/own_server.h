// Our own MCP server: run_code and the other tools.
#pragma once

#include <memory>

#include "agent/hosting/supplier.h"

namespace mayfly::api::mcp {

std::unique_ptr<Server> make_own_server(std::shared_ptr<Supplier> supplier);

}  // namespace mayfly::api::mcp
