// The sandbox of a session of the built-in tools, which outlasts idle time and the agent's restart.
#pragma once

#include <optional>
#include <string>

#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

/// Nothing if no session with that identity has left one.
std::optional<SandboxHandle> find_session_sandbox(Hosting& hosting, const Caller& caller,
                                                  const std::string& secret);

/// The one that the client's session has left, back at its last save if it has failed, or else a
/// new one. When the lease ends, the sandbox is deleted if the client has ended its session, and
/// paused otherwise.
Task<SandboxLease> lease_session_sandbox(SessionContextRef context);

}  // namespace mayfly::agent::hosting
