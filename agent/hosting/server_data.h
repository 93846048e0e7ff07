// Tells a server's data from what its set-up installed, and copies it to another sandbox.
//
// Data is each file, folder or link that the server has made or changed in its writable folders.
// The scripts keep to what both GNU's and BusyBox's tools can do, since an image may have either.
#pragma once

#include <string>

#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

/// Holds the lists that these functions keep in a sandbox, so it has to be writable there.
inline constexpr const char* kListsFolder = "/var/lib/mayfly-mcp";

/// Call it before the server's first start, and before any data is copied in.
Task<> note_installed_files(SessionContext& context, const SandboxHandle& sandbox);

/// `target` needs all the writable folders of `source`, whose data stays as it is.
Task<> copy_server_data(SessionContext& context, const SandboxHandle& source,
                        const SandboxHandle& target);

/// Kills every process of the server's user. With `gently`, they first get time to save their work.
Task<> end_server_processes(SessionContext& context, const SandboxHandle& sandbox, bool gently);

}  // namespace mayfly::agent::hosting
