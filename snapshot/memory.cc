#include "snapshot/memory.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <vector>

#include "base/file.h"
#include "base/units.h"

namespace mayfly::snapshot {
namespace {

using base::kPageSize;

constexpr std::string_view kMemoryLayer = "the memory layer";

/// A full layer leaves most of the mappings to the layers that will lie on it.
constexpr std::size_t kMaxFullExtents = kMaxMappings / 4;

/// Zeros shorter than this are not worth the mapping that it takes to leave them out.
constexpr std::uint64_t kShortestGap = 256 * base::kKiB;

std::vector<Run> nonzero_parts(std::span<const std::byte> ram, std::span<const Run> runs) {
  static constexpr std::array<std::byte, kPageSize> kZeros{};
  std::vector<Run> parts;
  for (const Run& run : runs) {
    for (std::uint64_t at = run.start; at < run.end(); at += kPageSize) {
      if (std::memcmp(ram.subspan(at, kPageSize).data(), kZeros.data(), kPageSize) == 0) {
        continue;
      }
      if (parts.empty() || parts.back().end() != at) {
        parts.push_back({.start = at});
      }
      parts.back().size += kPageSize;
    }
  }
  return parts;
}

/// A longer extent is always mapped. It may be a hole, which costs the file nothing and us its
/// size.
constexpr std::uint64_t kLongestRead = base::kMiB;

/// The size that at most `count` of `sizes` exceed.
std::uint64_t cutoff(std::vector<std::uint64_t> sizes, std::size_t count) {
  if (sizes.size() <= count) {
    return 0;
  }
  std::ranges::nth_element(sizes, sizes.begin() + std::ptrdiff_t(count), std::greater());
  return sizes[count];
}

/// Joins runs across all but the longest gaps, so that a restore can map every one.
std::vector<Run> bridge_short_gaps(std::span<const Run> runs) {
  std::vector<std::uint64_t> gaps;
  for (std::size_t i = 1; i < runs.size(); ++i) {
    gaps.push_back(runs[i].start - runs[i - 1].end());
  }
  const std::uint64_t longest_bridge =
      std::max(kShortestGap - 1, cutoff(std::move(gaps), kMaxFullExtents - 1));

  std::vector<Run> joined;
  for (const Run& run : runs) {
    if (joined.empty() || run.start - joined.back().end() > longest_bridge) {
      joined.push_back(run);
    }
    joined.back().size = run.end() - joined.back().start;
  }
  return joined;
}

}  // namespace

LayerIndex write_memory_layer(const base::Fd& file, std::span<const std::byte> ram,
                              const PageSet& pages, LayerId parent, const PageSet& zeros) {
  const std::vector<Run> data = nonzero_parts(ram, pages.runs());
  PageSet changed = pages;
  changed.add(zeros.bitmap());

  // A diff has to cover a page that became zero. In either kind, zeros are holes in the file.
  LayerIndex index{
      .kind = LayerKind::kMemory, .id = new_layer_id(), .parent = parent, .size = ram.size()};
  std::uint64_t file_offset = 0;
  auto part = data.begin();
  for (const Run& run : parent == LayerId::kNone ? bridge_short_gaps(data) : changed.runs()) {
    for (; part != data.end() && part->start < run.end(); ++part) {
      base::write_at(file, file_offset + part->start - run.start,
                     ram.subspan(part->start, part->size), kMemoryLayer);
    }
    index.extents.push_back({.start = run.start, .size = run.size, .file_offset = file_offset});
    file_offset += run.size;
  }
  seal_layer(file, index, kMemoryLayer);
  return index;
}

std::vector<Run> load_memory_layers(base::Mapping& ram, std::span<const base::Fd> files,
                                    std::span<const LayerIndex> stack) {
  std::vector<std::uint64_t> sizes;
  for (const LayerIndex& layer : stack) {
    std::ranges::transform(layer.extents, std::back_inserter(sizes), &Extent::size);
  }
  const std::uint64_t longest_read = std::min(cutoff(std::move(sizes), kMaxMappings), kLongestRead);

  for (std::size_t i = 0; i < stack.size(); ++i) {
    for (const Extent& extent : stack[i].extents) {
      if (extent.size > longest_read) {
        ram.overlay(extent.start, extent.size, files[i], extent.file_offset);
      }
    }
  }
  if (longest_read == 0) {
    return {};
  }

  // Newest first, so that a page which every layer holds is read only once.
  PageSet covered;
  std::vector<Run> read;
  for (std::size_t i = stack.size(); i-- > 0;) {
    for (const Extent& extent : stack[i].extents) {
      const Run run{.start = extent.start, .size = extent.size};
      if (extent.size <= longest_read) {
        for (const Run& gap : covered.gaps_in(run)) {
          base::read_at(files[i], extent.file_offset + gap.start - extent.start,
                        ram.bytes().subspan(gap.start, gap.size), kMemoryLayer);
          read.push_back(gap);
        }
      }
      covered.add(run);
    }
  }
  return read;
}

}  // namespace mayfly::snapshot
