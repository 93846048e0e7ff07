// The pages that a restored guest will touch first, as a rehearsal found them. They lie in the
// hints of a full memory layer. Mapping them ahead spares the guest a fault and an exit for each.
#pragma once

#include <array>
#include <cstdint>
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

/// For waking the guest, for that together with a call to its warm interpreter, and kThawSet.
using WorkingSets = std::array<WorkingSet, 3>;

/// What a guest that has run and been saved again needs as well: it thaws its processes, and looks
/// for connections that lead nowhere now.
inline constexpr std::size_t kThawSet = 2;

void add_working_sets(const base::Fd& layer, const WorkingSets& sets);

/// One that does not fit in `memory_bytes`, or in kMaxWorkingSet, comes back empty.
WorkingSet read_working_set(const base::Fd& layer, std::size_t which, std::uint64_t memory_bytes);

}  // namespace mayfly::snapshot
