// mayfly mcp, mcp wrap and mcp inspect. Their flags, and the servers in a config, become specs for
// the agent.
#pragma once

#include <string>
#include <vector>

#include "agent/hosting/spec.h"
#include "agent/store/folders.h"
#include "api/cli/flags/command.h"
#include "api/cli/uploads.h"
#include "api/wire/mcp.h"

namespace mayfly::api::cli {

struct McpOptions {
  OptionalText isolation;
  OptionalText template_name;
  Words env;
  NetworkFlags network;
  Words shares;
  Words exclude;
  OptionalText out;

  /// Empty for the built-in tools, which have none of the rest.
  Words command;
  OptionalText setup;
  Words setup_allow;
  Words put;
  Words writable;
  OptionalText data_from;
  Words tools;
  std::optional<double> timeout_seconds;
  bool no_snapshot = false;
  bool accept_changes = false;
  bool refresh = false;
};

void add_mcp(Command& mayfly);

/// Each returns its exit status, or throws.
int serve_mcp(const McpOptions& options);
int inspect_mcp(McpOptions options, Format format);

/// Saves a result's files for --out, and returns it with a line that says where they are. Links are
/// followed only in our own tools' results, and only to the agent.
std::string save_files(const std::string& result, const agent::Path& folder, bool is_built_in);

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
