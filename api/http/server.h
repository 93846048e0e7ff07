// The HTTP front door.
#pragma once

#include "agent/agent.h"
#include "base/fd.h"

namespace mayfly::api::http {

/// Serves one client's requests until it leaves.
agent::Task<> serve_client(agent::Agent& agent, base::Fd socket);

/// The same on a preview's own loopback port, where there are no routes.
agent::Task<> serve_visitor(agent::Agent& agent, agent::PreviewName name, base::Fd socket);

}  // namespace mayfly::api::http
