// Follows the audit log's chain of hashes, for verification and for an agent that resumes it.
#pragma once

#include <functional>
#include <span>

#include "agent/store/audit/format.h"

namespace mayfly::agent::audit {

/// Moves `at` over every record that follows it in `files`, and shows each line to `visit`. It
/// stops before what a crash left half written. An empty `at.hash` fits any record.
///
/// Throws kCorrupt, naming the file and the line, where the chain breaks or misses `anchored`.
void follow_chain(const Path& folder, std::span<const std::uint64_t> files,
                  const Position& anchored, Position& at,
                  const std::function<void(std::string_view line)>& visit);

}  // namespace mayfly::agent::audit
