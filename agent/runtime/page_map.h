// Finds the pages that a guest has touched, in the page tables of its VMM.
#pragma once

#include <cstdint>

#include "base/fd.h"
#include "snapshot/working_set.h"

namespace mayfly::agent {

/// Blocks. `page_map` is the VMM's /proc/PID/pagemap, and the guest's RAM is at `address` there.
///
/// The kernel maps the cached neighbours of a page that is read, so those count as read too. If
/// that makes the set larger than snapshot::kMaxWorkingSet, the reads are left out. If it is still
/// too large, it comes back empty.
snapshot::WorkingSet read_touched_pages(const base::Fd& page_map, std::uint64_t address,
                                        std::uint64_t memory_bytes);

}  // namespace mayfly::agent
