// Follows the audit log's chain of hashes, to verify the log or to resume it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "agent/store/audit/format.h"
#include "agent/store/folders.h"

namespace mayfly::agent {
namespace audit {

/// Moves `at` over every record that follows it in `files`, and shows each line to `visit`. It
/// stops before what a crash left half written. An empty `at.hash` fits any record.
///
/// Throws kCorrupt, naming the file and the line, where the chain breaks or misses `anchored`.
void follow_chain(const Path& folder, std::span<const std::uint64_t> files,
                  const Position& anchored, Position& at,
                  const std::function<void(std::string_view line)>& visit);

}  // namespace audit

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
