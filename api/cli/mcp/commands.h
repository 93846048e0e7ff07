// mayfly mcp, mcp wrap and mcp inspect.
#pragma once

#include "api/cli/flags/command.h"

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

// Each returns its exit status, or throws.

int serve_mcp(const McpOptions& options);
int inspect_mcp(McpOptions options, Format format);

}  // namespace mayfly::api::cli
