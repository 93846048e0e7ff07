// Stands in for a stranger's server, which runs in a VM for each call, session, tenant or server.
#pragma once

#include <memory>

#include "agent/hosting/supplier.h"

namespace mayfly::api::mcp {

std::unique_ptr<Server> make_hosted_server(std::shared_ptr<Supplier> supplier);

}  // namespace mayfly::api::mcp
