// Commands and interpreter sessions in a sandbox. The sandbox's variables lie under each one's own.
#pragma once

#include "agent/guest/call_io.h"
#include "agent/sandbox/sandbox.h"

namespace mayfly::agent {

/// Both choose the request's id. If the caller gives up, what they started is cancelled.
Task<> run_command(Services& services, const Caller& caller, Sandbox& sandbox,
                   protocol::guest::Exec exec, Input& input, Output output);
Task<> run_cell(Services& services, const Caller& caller, Sandbox& sandbox,
                protocol::guest::Cell cell, Input& input, Output output);

/// Returns the session's id.
Task<std::string> open_session(Services& services, const Caller& caller, Sandbox& sandbox,
                               Strings env);
Task<> close_session(const Caller& caller, Sandbox& sandbox, std::string session);

}  // namespace mayfly::agent
