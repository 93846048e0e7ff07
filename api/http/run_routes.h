// The two forms of a one-shot call.
#pragma once

#include "agent/agent.h"
#include "api/http/exchange.h"

namespace mayfly::api::http {

Task<> post_run(agent::Agent& agent, Exchange& exchange);
Task<> post_run_stream(agent::Agent& agent, Exchange& exchange);

}  // namespace mayfly::api::http
