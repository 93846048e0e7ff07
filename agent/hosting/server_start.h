// Starts a hosted server once, and hands out forks of it that are ready for a request. A server
// whose forks would share random numbers is started anew each time.
#pragma once

#include <memory>

#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

/// Loading a server takes longer than most requests do.
inline constexpr int kTimeoutsToStart = 5;

/// Specs with the same fingerprint behave alike. The values of secrets are no part of it.
std::string fingerprint_of(const Spec& spec);

/// A sandbox in which the server is parked, or a lasting one in which it has yet to be started.
Task<SandboxLease> parked_server(SessionContextRef context);

/// Removes the server's snapshots, so that its next use begins with the set-up.
Task<> discard_setup(SessionContextRef context);

}  // namespace mayfly::agent::hosting
