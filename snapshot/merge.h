// Makes one layer of several, so that a stack stays shallow however often its VM is saved.
#pragma once

#include <cstddef>
#include <span>

#include "base/fd.h"
#include "snapshot/layer.h"

namespace mayfly::snapshot {

/// How many of the newest layers are worth merging: two, and those below them for as long as each
/// is no larger than all above it. So a page is copied only a logarithmic number of times.
std::size_t count_to_merge(std::span<const LayerIndex> stack);

/// Seals into an empty file what these neighbouring layers hold together, with its checksum.
/// Throws kCorrupt if one of them is damaged.
void merge_layers(std::span<const base::Fd> files, std::span<const LayerIndex> stack,
                  const base::Fd& merged);

}  // namespace mayfly::snapshot
