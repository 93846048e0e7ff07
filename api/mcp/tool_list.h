// Tells a model what our own tools do, and what it will find in their VMs.
#pragma once

#include "agent/services.h"
#include "api/mcp/spec.h"

namespace mayfly::api::mcp {

/// The result of tools/list.
std::string list_own_tools(const Spec& spec, const agent::Services& services);

}  // namespace mayfly::api::mcp
