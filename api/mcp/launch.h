// Turns a server's command into one script that installs it, and one that starts it offline.
#pragma once

#include <string>
#include <vector>

namespace mayfly::api::mcp {

struct Launch {
  /// The package or the program, without arguments, which may hold secrets.
  std::string label;
  /// Empty unless the command is npx's or uvx's. It has none of the server's arguments either.
  std::string setup;
  std::string start;
};

/// Throws kInvalid for an npx or uvx command that names nothing to run.
Launch plan_launch(const std::vector<std::string>& command);

}  // namespace mayfly::api::mcp
