// Checks that an audit log is as its agent wrote it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/store/folders.h"

namespace mayfly::agent {

struct Verdict {
  /// The number of valid records before any fault, and the hash of the last of them.
  std::uint64_t records = 0;
  std::string last_hash;
  /// The first thing that is wrong, with its file and line.
  std::optional<std::string> fault;
};

/// Blocks. The agent may be writing meanwhile. A log that is missing or unreadable is a fault.
Verdict verify_audit_log(const Path& folder);

}  // namespace mayfly::agent
