#include "snapshot/merge.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/file.h"
#include "base/units.h"
#include "snapshot/page_set.h"

namespace mayfly::snapshot {
namespace {

constexpr std::string_view kMergedLayer = "a layer that is being merged";
constexpr std::uint64_t kBufferSize = 256 * base::kKiB;

struct Piece {
  Extent extent;
  const base::Fd* file;
};

std::uint64_t bytes_in(const LayerIndex& layer) {
  std::uint64_t bytes = 0;
  for (const Extent& extent : layer.extents) {
    bytes += extent.size;
  }
  return bytes;
}

/// The parts of each layer that no newer one hides, in rising order.
std::vector<Piece> visible_pieces(std::span<const base::Fd> files,
                                  std::span<const LayerIndex> stack) {
  std::vector<Piece> pieces;
  PageSet covered;
  for (std::size_t i = stack.size(); i-- > 0;) {
    for (const auto& [start, size, file_offset] : stack[i].extents) {
      for (const Run& gap : covered.gaps_in({start, size})) {
        pieces.push_back({{gap.start, gap.size, file_offset + gap.start - start}, &files[i]});
      }
      covered.add({start, size});
    }
  }
  std::ranges::sort(pieces, {}, [](const Piece& piece) { return piece.extent.start; });
  return pieces;
}

}  // namespace

std::size_t count_to_merge(std::span<const LayerIndex> stack) {
  std::size_t count = 0;
  for (std::uint64_t above = 0; count < stack.size(); ++count) {
    const std::uint64_t bytes = bytes_in(stack[stack.size() - 1 - count]);
    if (count >= 2 && bytes > above) {
      break;
    }
    above += bytes;
  }
  return count;
}

void merge_layers(std::span<const base::Fd> files, std::span<const LayerIndex> stack,
                  const base::Fd& merged) {
  // The new checksum would vouch for any damage that was copied.
  for (const base::Fd& file : files) {
    verify_layer(file, kMergedLayer);
  }
  LayerIndex index{.kind = stack.back().kind,
                   .id = stack.back().id,
                   .parent = stack.front().parent,
                   .size = stack.back().size};
  std::vector<std::byte> buffer(kBufferSize);
  const std::vector<std::byte> zeros(kBufferSize);
  std::uint64_t end = 0;
  for (const auto& [extent, file] : visible_pieces(files, stack)) {
    for (std::uint64_t done = 0; done < extent.size; done += kBufferSize) {
      const auto bytes = std::span(buffer).first(std::min(kBufferSize, extent.size - done));
      base::read_at(*file, extent.file_offset + done, bytes, kMergedLayer);
      if (std::memcmp(bytes.data(), zeros.data(), bytes.size()) != 0) {
        base::write_at(merged, end + done, bytes, kMergedLayer);
      }
    }
    if (index.extents.empty() || index.extents.back().end() != extent.start) {
      index.extents.push_back({.start = extent.start, .file_offset = end});
    }
    index.extents.back().size += extent.size;
    end += extent.size;
  }
  seal_layer(merged, index, kMergedLayer);
  add_checksum(merged, kMergedLayer);
  base::sync_file(merged, kMergedLayer);
}

}  // namespace mayfly::snapshot
