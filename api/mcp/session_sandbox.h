// The sandbox of a session of our own tools, which outlasts idle time and a restart of the agent.
#pragma once

#include <memory>
#include <string>

#include "agent/hosting/session_context.h"

namespace mayfly::api::mcp {

/// Null if no session with that identity has left one.
agent::SandboxRef kept_sandbox(Hub& hub, const agent::Caller& caller, const std::string& secret);

/// The one that the client's session has left, back at its last save if it has failed, or else a
/// new one. When the lease ends, the sandbox is deleted if the client has ended its session, and
/// paused otherwise.
Task<SandboxLease> lease_session_sandbox(std::shared_ptr<SessionContext> context);

}  // namespace mayfly::api::mcp
