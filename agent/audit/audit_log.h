// Who did what, in files whose records are chained by their hashes.
#pragma once

#include <string>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "agent/config/config.h"
#include "agent/keys/caller.h"
#include "base/json.h"

namespace mayfly::agent {

class AuditLog {
 public:
  /// Goes on from the last record in config.state_dir / "audit".
  AuditLog(const Config& config, TaskGroup& background);

  /// Returns at once, and never throws. The record reaches the disk within a moment. `details` is
  /// an object, whose members join the record's own; "sandbox" is one that readers can filter by.
  void record(const Caller& caller, std::string_view action, const base::Json& details);

  /// Returns once all records so far are on the disk. Throws if they cannot be written.
  Task<> flush();
};

/// What a record may say of a command or of code: its size, its digest and its start, without the
/// values in `env` or anything that looks like one of our keys.
base::Json describe_code(std::string_view code, const std::map<std::string, std::string>& env);

}  // namespace mayfly::agent
