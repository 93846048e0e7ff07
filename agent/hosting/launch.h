// Turns a server's command into one script that installs it, and one that starts it offline.
#pragma once

#include <string>
#include <vector>

namespace mayfly::agent::hosting {

/// Where npx's and uvx's packages are installed.
inline constexpr const char* kPackageFolder = "/opt/mcp";

struct Launch {
  /// The package, or the program and its script. Other arguments may hold secrets.
  std::string label;
  /// Empty unless the command is npx's or uvx's. It has none of the server's arguments either.
  std::string setup;
  std::string start;
  /// The program or script that is the server, as the command gives it. Empty for a package.
  std::string file;
};

/// Throws kInvalid for an npx or uvx command that names nothing to run.
Launch plan_launch(const std::vector<std::string>& command);

}  // namespace mayfly::agent::hosting
