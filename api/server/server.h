// The HTTP front door.
#pragma once

#include "agent/daemon/agent.h"
#include "agent/net/listener.h"

namespace mayfly::api::http {

/// Runs the agent, and serves clients' requests for as long as `listen` goes on.
agent::Task<> serve(agent::Agent& agent, agent::Listen listen);

}  // namespace mayfly::api::http
