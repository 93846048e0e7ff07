// How a lasting sandbox is known again: by the labels that are stored with it.
#pragma once

#include <string>

#include "agent/hosting/spec.h"
#include "agent/sandbox/records.h"

namespace mayfly::agent::hosting {

/// The server's name, on every sandbox that runs one.
inline constexpr const char* kServerLabel = "mcp_server";
/// lasting_key(). A sandbox gets it only once it is whole and saved.
inline constexpr const char* kKeyLabel = "mcp_key";
/// Of what was installed. Another version takes the sandbox's place, and its data.
inline constexpr const char* kVersionLabel = "mcp_version";
/// The sandbox that --data-from named, so that its data is copied only once.
inline constexpr const char* kDataFromLabel = "mcp_data_from";

/// Empty if it has none.
std::string label_in(const SandboxRecord& record, const std::string& name);

/// A fork has its parent's labels, but is its user's own.
bool is_lasting(const SandboxRecord& record);

/// Stands for all that clients must agree on to share a sandbox, but for their tenant and the
/// values of their variables and secrets. It must stay the same in every release, or servers would
/// not find their data.
std::string lasting_key(const Spec& spec);

}  // namespace mayfly::agent::hosting
