// Tells a model what the built-in tools do, and what it will find in their VMs.
#pragma once

#include "agent/hosting/session_context.h"

namespace mayfly::api::mcp {

/// The result of tools/list.
std::string list_built_in_tools(agent::hosting::SessionContext& context);

}  // namespace mayfly::api::mcp
