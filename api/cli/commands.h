// The commands of `mayfly`. Each function declares a command, its flags and what it does.
#pragma once

#include "api/cli/arguments.h"
#include "api/cli/flags/command.h"

namespace mayfly::api::cli {

void add_run(Command& mayfly);
void add_create(Command& mayfly);
void add_list(Command& mayfly);
void add_exec_and_shell(Command& mayfly);
void add_copy(Command& mayfly);
void add_logs(Command& mayfly);
void add_top_and_metrics(Command& mayfly);
void add_df(Command& mayfly);
void add_egress(Command& mayfly);
void add_preview(Command& mayfly);
void add_lifecycle(Command& mayfly);
void add_snapshot(Command& mayfly);
void add_fork(Command& mayfly);
void add_templates(Command& mayfly);
void add_keys(Command& mayfly);
void add_audit(Command& mayfly);
void add_hosts_and_drain(Command& mayfly);
void add_stop(Command& mayfly);
void add_doctor(Command& mayfly);
void add_prune(Command& mayfly);
void add_export_kernel(Command& mayfly);

/// Adds a command that deletes each of several objects, or posts to its route `action`. If one
/// fails, it goes on with the others.
Command& add_for_each(Command& parent, const std::string& names, const std::string& help,
                      const Collection& collection, std::optional<std::string_view> action = {});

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

/// Runs one command in a sandbox, with our stdin, stdout and stderr. Returns its exit status.
int exec(const ExecOptions& options, Format format);

}  // namespace mayfly::api::cli
