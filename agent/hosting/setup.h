// Installs a hosted server once, and describes the sandboxes that run it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

std::string short_digest(const base::Json& json);

/// Runs a step of the set-up, or parks the server. Both streams are shown to the user, since
/// nothing on stdout can be a message yet. Returns the formats of the guest's Result, if it sent
/// one. Throws kGuestFailed unless the step succeeds.
Task<Strings> run_step(SessionContext& context, const SandboxHandle& sandbox,
                       protocol::guest::Exec exec);

/// Changes with anything that the set-up depends on.
std::string setup_version(SessionContext& context);

/// The id of the snapshot that the set-up left, or nothing if there is nothing to set up.
Task<std::optional<std::string>> setup_snapshot(SessionContextRef context);
std::string setup_purpose(const Spec& spec);

/// Where the server may write: what a program on a desktop counts on, and what the spec adds. In
/// order, and each once. `image` is null for a built-in template.
std::vector<std::string> writable_folders(const Spec& spec, const protocol::guest::Profile* image);

/// The sandbox to make from a snapshot in which the server has been started.
NewSandbox wanted_for_running(const Spec& spec, std::optional<std::string> from_snapshot);
/// The one to make from the set-up's snapshot. This adds the server's variables and its writable
/// folders.
NewSandbox wanted_for_starting(SessionContext& context, std::optional<std::string> setup);

}  // namespace mayfly::agent::hosting
