// Tells a model what our own tools do, and what it will find in their VMs.
#pragma once

#include "agent/hosting/supplier.h"

namespace mayfly::api::mcp {

/// The result of tools/list.
std::string list_own_tools(Supplier& supplier);

}  // namespace mayfly::api::mcp
