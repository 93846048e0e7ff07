// A sealed layer: some ranges of a guest's memory or disk, in a file that never changes again.
//
// The data comes first, wherever its writer put it, and the index last. So a file that a VM has
// been writing is sealed where it is.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/fd.h"

namespace mayfly::snapshot {

inline constexpr std::size_t kMaxLayers = 64;
inline constexpr std::size_t kMaxExtents = 1 << 22;
inline constexpr std::size_t kMaxHintBytes = 1 << 20;

enum class LayerKind : std::uint8_t { kMemory = 1, kDisk = 2 };

/// Names what a stack holds, up to and including one layer. A layer that merges several takes the
/// id of the newest and the parent of the oldest, and so fits wherever they did.
enum class LayerId : std::uint64_t { kNone = 0 };

LayerId new_layer_id();

/// The bytes at [start, start + size) of the memory or disk are at `file_offset` in the layer.
/// All three are whole pages.
struct Extent {
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::uint64_t file_offset = 0;

  bool operator==(const Extent&) const = default;
  std::uint64_t end() const { return start + size; }
};

struct LayerIndex {
  LayerKind kind = LayerKind::kMemory;
  LayerId id = LayerId::kNone;
  LayerId parent = LayerId::kNone;
  /// Of the whole memory or disk, in bytes. Extents may reach to the end of its last page.
  std::uint64_t size = 0;
  /// In rising order, with no overlap.
  std::vector<Extent> extents;
};

/// Appends the index after all of the file's bytes and extents. If it throws, the file is as long
/// as it was. `what` names the file in errors. Checksums of the data and syncing are left to the
/// caller, which need not keep a VM paused for them.
void seal_layer(const base::Fd& file, const LayerIndex& index, std::string_view what);

/// Throws kCorrupt unless the index is intact and every extent lies inside the file.
LayerIndex read_layer_index(const base::Fd& file, std::string_view what);

/// Only for a layer that nothing uses yet, and that has no checksums.
void add_hints(const base::Fd& file, std::span<const std::byte> hints, std::string_view what);

/// Up to `limit` bytes of them, from `offset` on. Empty if there are over kMaxHintBytes.
std::vector<std::byte> read_hints(const base::Fd& file, std::string_view what,
                                  std::size_t offset = 0, std::size_t limit = kMaxHintBytes);

/// Results of checksum_file(). They are stored among the hints, so a layer that has them is still
/// of version 1, and a layer from a release that wrote none still opens.
struct Checksums {
  /// How many bytes of the layer `data` covers: all that lie before the index.
  std::uint64_t data_size = 0;
  std::optional<std::uint64_t> data;
  /// In the oldest layer of a disk: of the whole image below it.
  std::optional<std::uint64_t> image;
};

/// Checks the index too.
Checksums read_checksums(const base::Fd& file, std::string_view what);

/// Fills the room that seal_layer() left, so the file does not grow. A layer with no such room
/// stays as it is.
void write_checksums(const base::Fd& file, const Checksums& checksums, std::string_view what);

/// Reads the data, and stores its checksum unless the layer has one. Returns whether it was needed.
bool add_checksum(const base::Fd& file, std::string_view what);

/// Throws kCorrupt if they differ.
void compare_checksums(std::uint64_t stored, std::uint64_t found, std::string_view what);

/// Reads the whole layer. Throws kCorrupt if it is not as it was written.
void verify_layer(const base::Fd& file, std::string_view what);

/// The indexes of a stack, oldest first. Throws kCorrupt, naming "<what> layer N", unless every
/// layer is of this kind and size and was written on top of the one before it.
std::vector<LayerIndex> read_layer_stack(std::span<const base::Fd> files, LayerKind kind,
                                         std::uint64_t size, std::string_view what);

}  // namespace mayfly::snapshot
