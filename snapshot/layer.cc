#include "snapshot/layer.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/units.h"
#include "snapshot/checksum.h"

namespace mayfly::snapshot {
namespace {

using base::ErrorKind;
using base::fail;
using base::kPageSize;

constexpr std::uint32_t kLayerVersion = 1;
constexpr std::array kLayerMagic = {'M', 'F', 'L', 'A', 'Y', 'E', 'R', '\n'};
constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 60;

/// The last bytes of the file. The version and the magic stay in place in every version.
struct Trailer {
  std::uint64_t checksum;  ///< Of the extents, then of this struct with a zero here.
  std::uint64_t size;
  LayerId id;
  LayerId parent;
  std::uint64_t extents_offset;
  std::uint64_t extent_count;
  /// Between the extents and the trailer: room for hints that a reader is free to ignore.
  std::uint64_t hints_size;
  std::uint32_t kind;
  std::uint32_t version;
  std::array<char, 8> magic;
};

/// The first two hints. To a reader of working sets, each belongs to a set that it does not know.
struct ChecksumHints {
  std::uint64_t data = 0;  ///< Zero for none. It is XORed with the checksum of all later hints.
  std::uint64_t data_tag = std::uint64_t{0xffff} << 32;
  std::uint64_t image = 0;  ///< Zero for none.
  std::uint64_t image_tag = std::uint64_t{0xfffe} << 32;
};

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(Trailer) == 72 && sizeof(Extent) == 24);

std::uint64_t checksum_of(std::span<const Extent> extents, Trailer trailer) {
  trailer.checksum = 0;
  return checksum(base::bytes_of(trailer), checksum(std::as_bytes(extents)));
}

std::uint64_t round_up_to_page(std::uint64_t size) {
  return (size + kPageSize - 1) / kPageSize * kPageSize;
}

bool fits(std::uint64_t start, std::uint64_t size, std::uint64_t limit) {
  return start <= limit && size <= limit - start;
}

Trailer read_trailer(const base::Fd& file, std::string_view what) {
  const std::uint64_t file_size = base::file_size(file, what);
  Trailer trailer{};
  if (file_size >= sizeof(trailer)) {
    base::read_at(file, file_size - sizeof(trailer), base::writable_bytes_of(trailer), what);
  }
  if (trailer.magic != kLayerMagic) {
    fail(ErrorKind::kCorrupt, "{} is truncated, or is not a sealed layer", what);
  }
  if (trailer.version != kLayerVersion) {
    fail(ErrorKind::kCorrupt, "{} has format version {}, and this release reads only version {}",
         what, trailer.version, kLayerVersion);
  }
  const std::uint64_t rest = file_size - sizeof(trailer);
  if (trailer.extent_count > kMaxExtents || trailer.size > kMaxSize ||
      !fits(trailer.extents_offset, trailer.hints_size, rest) ||
      rest - trailer.extents_offset - trailer.hints_size != trailer.extent_count * sizeof(Extent)) {
    fail(ErrorKind::kCorrupt, "{} is damaged: it is not as long as its index says", what);
  }
  return trailer;
}

std::uint64_t hints_offset(const Trailer& trailer) {
  return trailer.extents_offset + trailer.extent_count * sizeof(Extent);
}

/// Nothing for a layer that has no room for them. One tag is enough to tell, so damage to the other
/// cannot turn the check off.
std::optional<ChecksumHints> checksum_hints_in(std::span<const std::byte> hints,
                                               std::string_view what) {
  constexpr ChecksumHints kBlank;
  ChecksumHints found;
  if (hints.size() < sizeof(found)) {
    return std::nullopt;
  }
  std::ranges::copy(hints.first(sizeof(found)), base::writable_bytes_of(found).begin());
  const bool has_data_tag = found.data_tag == kBlank.data_tag;
  if (has_data_tag != (found.image_tag == kBlank.image_tag)) {
    fail(ErrorKind::kCorrupt, "{} is damaged: its checksums are malformed", what);
  }
  return has_data_tag ? std::optional(found) : std::nullopt;
}

std::uint64_t checksum_of_later(std::span<const std::byte> hints, std::uint64_t image) {
  return checksum(hints.subspan(sizeof(ChecksumHints)), image);
}

}  // namespace

LayerId new_layer_id() {
  LayerId id = LayerId::kNone;
  while (id == LayerId::kNone) {
    base::fill_random(base::writable_bytes_of(id));
  }
  return id;
}

void seal_layer(const base::Fd& file, const LayerIndex& index, std::string_view what) {
  if (index.extents.size() > kMaxExtents) {
    fail(ErrorKind::kTooLarge, "{} would have more than {} extents", what, kMaxExtents);
  }
  const std::uint64_t old_size = base::file_size(file, what);
  std::uint64_t data_end = round_up_to_page(old_size);
  for (const Extent& extent : index.extents) {
    data_end = std::max(data_end, extent.file_offset + extent.size);
  }
  Trailer trailer{.size = index.size,
                  .id = index.id,
                  .parent = index.parent,
                  .extents_offset = data_end,
                  .extent_count = index.extents.size(),
                  .hints_size = sizeof(ChecksumHints),
                  .kind = std::to_underlying(index.kind),
                  .version = kLayerVersion,
                  .magic = kLayerMagic};
  trailer.checksum = checksum_of(index.extents, trailer);

  const struct {
    ChecksumHints hints;
    Trailer trailer;
  } tail{.trailer = trailer};
  try {
    base::write_at(file, data_end, std::as_bytes(std::span(index.extents)), what);
    base::write_at(file, hints_offset(trailer), std::as_bytes(std::span(&tail, 1)), what);
  } catch (const base::Error&) {
    std::ignore = ::ftruncate(file.get(), static_cast<off_t>(old_size));
    throw;
  }
}

LayerIndex read_layer_index(const base::Fd& file, std::string_view what) {
  const Trailer trailer = read_trailer(file, what);
  std::vector<Extent> extents(trailer.extent_count);
  base::read_at(file, trailer.extents_offset, std::as_writable_bytes(std::span(extents)), what);
  if (checksum_of(extents, trailer) != trailer.checksum) {
    fail(ErrorKind::kCorrupt, "{} is damaged: the checksum of its index is wrong", what);
  }

  std::uint64_t floor = 0;
  for (const auto& [start, size, file_offset] : extents) {
    if (size == 0 || (start | size | file_offset) % kPageSize != 0 || start < floor ||
        !fits(start, size, round_up_to_page(trailer.size)) ||
        !fits(file_offset, size, trailer.extents_offset)) {
      fail(ErrorKind::kCorrupt, "{} is damaged: its extent at {:#x} is out of place", what, start);
    }
    floor = start + size;
  }
  return {.kind = static_cast<LayerKind>(trailer.kind),
          .id = trailer.id,
          .parent = trailer.parent,
          .size = trailer.size,
          .extents = std::move(extents)};
}

void add_hints(const base::Fd& file, std::span<const std::byte> hints, std::string_view what) {
  const LayerIndex index = read_layer_index(file, what);
  Trailer trailer = read_trailer(file, what);
  const std::uint64_t offset = hints_offset(trailer) + trailer.hints_size;
  trailer.hints_size += hints.size();
  trailer.checksum = checksum_of(index.extents, trailer);
  base::write_at(file, offset, hints, what);
  base::write_at(file, offset + hints.size(), base::bytes_of(trailer), what);
}

std::vector<std::byte> read_hints(const base::Fd& file, std::string_view what, std::size_t offset,
                                  std::size_t limit) {
  const Trailer trailer = read_trailer(file, what);
  const std::size_t size = trailer.hints_size <= kMaxHintBytes ? trailer.hints_size : 0;
  std::vector<std::byte> hints(std::min(limit, size - std::min(size, offset)));
  base::read_at(file, hints_offset(trailer) + offset, hints, what);
  return hints;
}

Checksums read_checksums(const base::Fd& file, std::string_view what) {
  read_layer_index(file, what);
  Checksums checksums{.data_size = read_trailer(file, what).extents_offset};
  const std::vector<std::byte> hints = read_hints(file, what);
  const ChecksumHints stored = checksum_hints_in(hints, what).value_or(ChecksumHints());
  if (stored.data != 0) {
    checksums.data = stored.data ^ checksum_of_later(hints, stored.image);
  }
  if (stored.image != 0) {
    checksums.image = stored.image;
  }
  return checksums;
}

void write_checksums(const base::Fd& file, const Checksums& checksums, std::string_view what) {
  const std::vector<std::byte> hints = read_hints(file, what);
  if (auto stored = checksum_hints_in(hints, what)) {
    stored->image = checksums.image.value_or(0);
    stored->data = checksums.data ? *checksums.data ^ checksum_of_later(hints, stored->image) : 0;
    base::write_at(file, hints_offset(read_trailer(file, what)), base::bytes_of(*stored), what);
  }
}

bool add_checksum(const base::Fd& file, std::string_view what) {
  Checksums checksums = read_checksums(file, what);
  if (checksums.data) {
    return false;
  }
  checksums.data = checksum_file(file, checksums.data_size, what);
  write_checksums(file, checksums, what);
  return true;
}

void compare_checksums(std::uint64_t stored, std::uint64_t found, std::string_view what) {
  if (stored != found) {
    fail(ErrorKind::kCorrupt, "{} is damaged: the checksum of its data is wrong", what);
  }
}

void verify_layer(const base::Fd& file, std::string_view what) {
  if (const Checksums stored = read_checksums(file, what); stored.data) {
    compare_checksums(*stored.data, checksum_file(file, stored.data_size, what), what);
  }
}

std::vector<LayerIndex> read_layer_stack(std::span<const base::Fd> files, LayerKind kind,
                                         std::uint64_t size, std::string_view what) {
  if (files.size() > kMaxLayers) {
    fail(ErrorKind::kTooLarge, "{} has {} layers, and the limit is {}", what, files.size(),
         kMaxLayers);
  }
  std::vector<LayerIndex> stack;
  for (const base::Fd& file : files) {
    const std::string name = fmt::format("{} layer {}", what, stack.size());
    LayerIndex index = read_layer_index(file, name);
    if (index.kind != kind) {
      fail(ErrorKind::kCorrupt, "{} is not a layer of {}", name,
           kind == LayerKind::kMemory ? "memory" : "a disk");
    }
    if (index.size != size) {
      fail(ErrorKind::kCorrupt, "{} was saved from {} bytes, not from {}", name, index.size, size);
    }
    if (index.parent != (stack.empty() ? LayerId::kNone : stack.back().id)) {
      fail(ErrorKind::kCorrupt,
           "{} does not fit on what is below it: a layer is missing, out of order or from another "
           "snapshot",
           name);
    }
    stack.push_back(std::move(index));
  }
  return stack;
}

}  // namespace mayfly::snapshot
