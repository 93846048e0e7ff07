// Writes a guest's RAM into layers, and puts a stack of them back.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/fd.h"
#include "base/mapping.h"
#include "snapshot/layer.h"
#include "snapshot/page_set.h"

namespace mayfly::snapshot {

/// More would cost more time in mmap than they save in copying.
inline constexpr std::size_t kMaxMappings = 256;

/// Seals `pages` of `ram` into an empty file, and reads no other page. With no parent the layer is
/// a full one, and every other page counts as zero. A diff also covers `zeros`, as holes.
LayerIndex write_memory_layer(const base::Fd& file, std::span<const std::byte> ram,
                              const PageSet& pages, LayerId parent, const PageSet& zeros = {});

/// Lays a stack from read_layer_stack() over zeroed RAM. The longest extents are mapped
/// copy-on-write, up to kMaxMappings of them; the others are read in, unless they are large.
/// Returns the pages that were read in.
std::vector<Run> load_memory_layers(base::Mapping& ram, std::span<const base::Fd> files,
                                    std::span<const LayerIndex> stack);

}  // namespace mayfly::snapshot
