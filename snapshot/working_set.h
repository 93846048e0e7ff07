// The pages that a restored guest will touch first, as a rehearsal found them. They lie in the
// hints of a full memory layer. Mapping them ahead spares the guest a fault and an exit for each.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/fd.h"
#include "base/units.h"
#include "snapshot/page_set.h"

namespace mayfly::snapshot {

/// A larger set would cost a call that needs little of it more than it saves.
inline constexpr std::uint64_t kMaxWorkingSet = 64 * base::kMiB;

struct WorkingSet {
  /// Without those that are also written.
  std::vector<Run> read;
  std::vector<Run> written;

  bool operator==(const WorkingSet&) const = default;
};

/// For waking the guest, kCallSet, kThawSet and kIdleSet.
using WorkingSets = std::array<WorkingSet, 4>;

/// For waking the guest and a call to its warm interpreter.
inline constexpr std::size_t kCallSet = 1;

/// What a guest that has run and been saved again needs as well: it thaws its processes, and looks
/// for connections that lead nowhere now.
inline constexpr std::size_t kThawSet = 2;

/// What calls that use pandas or matplotlib need beyond kCallSet. It is too large to be mapped
/// while a call waits, so only a pooled VM maps it, when it is idle.
inline constexpr std::size_t kIdleSet = 3;
/// Every pooled VM may hold this much memory of its own.
inline constexpr std::uint64_t kMaxIdleSet = 56 * base::kMiB;

void add_working_sets(const base::Fd& layer, const WorkingSets& sets);

/// One that does not fit in `memory_bytes`, or in kMaxWorkingSet, comes back empty.
WorkingSet read_working_set(const base::Fd& layer, std::size_t which, std::uint64_t memory_bytes);

/// One set in a file of its own, in memory, for a snapshot whose layers were sealed without it.
base::Fd pack_working_set(std::span<const Run> read, std::span<const Run> written);
/// The same limits hold as for read_working_set().
WorkingSet unpack_working_set(const base::Fd& file, std::uint64_t memory_bytes);

}  // namespace mayfly::snapshot
