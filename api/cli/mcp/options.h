// Turns the flags of `mayfly mcp`, and the servers in a config, into specs for the agent.
#pragma once

#include <string>
#include <vector>

#include "agent/hosting/spec.h"
#include "api/cli/mcp/commands.h"
#include "api/cli/uploads.h"
#include "api/wire/mcp.h"

namespace mayfly::api::cli {

/// Throws for a mistake in the options, or a file or folder that is missing.
struct McpPlan {
  explicit McpPlan(const McpOptions& options);

  /// As JSON.
  std::string spec;
  std::vector<hosting::Share> shares;
  std::vector<Upload> uploads;
};

/// From the config's tables, whose keys are flags of `mayfly mcp wrap`. Both are JSON.
std::string specs_of_servers(const std::string& tables, const agent::Limits& limits);

}  // namespace mayfly::api::cli
