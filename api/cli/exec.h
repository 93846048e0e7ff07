// Runs one command in a sandbox, over a WebSocket, with our stdin, stdout and stderr.
#pragma once

#include "api/cli/flags/command.h"

namespace mayfly::api::cli {

struct ExecOptions {
  std::string sandbox;
  /// For bash. Without a line, the terminal gets a login shell.
  OptionalText line;
  bool interactive = false;
  bool tty = false;
  Words env;
  OptionalText folder;
  std::optional<double> timeout_seconds;
  /// The flag to suggest for a host that the command was denied, instead of `mayfly egress`.
  OptionalText remedy;
};

/// Returns the command's exit status.
int exec(const ExecOptions& options, Format format);

}  // namespace mayfly::api::cli
