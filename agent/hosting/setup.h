// Installs a hosted server once and starts it once, keeps a snapshot of each step, and hands out
// forks that are ready for a request. A server whose forks would share random numbers is started
// anew each time.
#pragma once

#include <optional>
#include <string>

#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

/// Changes with anything that the set-up depends on.
std::string setup_version(SessionContext& context);

/// The id of the snapshot that the set-up left, or nothing if there is nothing to set up.
Task<std::optional<std::string>> setup_snapshot(SessionContextRef context);

/// Where the server may write: what a program on a desktop counts on, and what the spec adds. In
/// order, and each once. `image` is null for a built-in template.
std::vector<std::string> writable_folders(const Spec& spec, const protocol::guest::Profile* image);

/// The sandbox to make from the set-up's snapshot, with the server's variables and writable
/// folders.
NewSandbox wanted_for_starting(SessionContext& context, std::optional<std::string> setup);

/// Loading a server takes longer than most requests do.
inline constexpr int kTimeoutsToStart = 5;

/// A sandbox in which the server is parked, or a lasting one in which it has yet to be started.
Task<SandboxLease> parked_server(SessionContextRef context);

/// Removes the server's snapshots, so that its next use begins with the set-up.
Task<> discard_setup(SessionContextRef context);

}  // namespace mayfly::agent::hosting
