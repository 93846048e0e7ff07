// The snapshots of servers that have been set up or started, which are found again by purpose.
#pragma once

#include <string>

#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

/// `kind` is "setup" or "server". Lists of snapshots show what comes before the digest.
std::string snapshot_purpose(const Spec& spec, std::string_view kind, std::string_view digest);

/// The id of the owner's snapshot for that purpose and version. If there is none, it is taken of
/// what `make` gives, and replaces the other versions.
Task<std::string> snapshot_for(SessionContextRef context, std::string purpose, std::string version,
                               MakeSandbox make);

/// Also removes the oldest for any purpose, if there are many.
Task<> drop_snapshots_for(SessionContext& context, std::string purpose, std::string except_id = {});

}  // namespace mayfly::agent::hosting
