// Puts every front door before an agent.
#pragma once

#include "agent/daemon/agent.h"
#include "agent/net/listener.h"

namespace mayfly::api {

/// Runs the agent for as long as `listen` goes on, and logs the stalls of its loop.
agent::Task<> serve_front_doors(agent::Agent& agent, agent::Listen listen);

}  // namespace mayfly::api
