#include "snapshot/disk.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

namespace mayfly::snapshot {
namespace {

using base::ErrorKind;
using base::kPageSize;

constexpr std::uint64_t kSectorsPerPage = kPageSize / kSectorSize;
constexpr std::uint8_t kWholePage = 0xff;

std::uint64_t usable_size(const base::Fd& image, std::string_view name) {
  // Unlike fstat, this also gives the size of a block device.
  const off_t end = ::lseek(image.get(), 0, SEEK_END);
  return base::check(end, "cannot find the size of the image of {}", name) / kSectorSize *
         kSectorSize;
}

}  // namespace

Disk::Disk(Files files, std::string name)
    : files_(std::move(files)),
      name_(std::move(name)),
      size_(usable_size(files_.image, name_)),
      sealed_(read_layer_stack(files_.layers, LayerKind::kDisk, size_, name_)) {
  if (!sealed_.empty() && !has_private_layer() && !read_only()) {
    base::fail(ErrorKind::kInvalid, "{} has layers, so it needs a private layer or to be read-only",
               name_);
  }
  if (has_private_layer() && base::file_size(files_.private_layer, name_) != 0) {
    base::fail(ErrorKind::kInvalid, "the private layer of {} must be an empty file", name_);
  }
}

Disk::Piece Disk::locate(std::uint64_t offset, std::uint64_t size) const {
  const bool written = is_private(offset / kSectorSize);
  Piece piece =
      written ? Piece{files_.private_layer.get(), offset, size} : locate_below(offset, size);
  std::uint64_t run = kSectorSize;
  while (run < piece.size && is_private((offset + run) / kSectorSize) == written) {
    run += kSectorSize;
  }
  piece.size = run;
  return piece;
}

bool Disk::is_private(std::uint64_t sector) const {
  const auto chunk = written_.find(sector / kSectorsPerChunk);
  const std::uint64_t bit = sector % kSectorsPerChunk;
  return chunk != written_.end() && (chunk->second[bit / 8] >> (bit % 8) & 1) != 0;
}

Disk::Piece Disk::locate_below(std::uint64_t offset, std::uint64_t size) const {
  for (std::size_t layer = sealed_.size(); layer-- > 0;) {
    const std::vector<Extent>& extents = sealed_[layer].extents;
    const auto next = std::ranges::upper_bound(extents, offset, {}, &Extent::end);
    if (next == extents.end()) {
      continue;
    }
    if (next->start <= offset) {
      return {.fd = files_.layers[layer].get(),
              .file_offset = next->file_offset + (offset - next->start),
              .size = std::min(size, next->end() - offset)};
    }
    size = std::min(size, next->start - offset);
  }
  return {.fd = files_.image.get(), .file_offset = offset, .size = size};
}

int Disk::write_target() const {
  return has_private_layer() ? files_.private_layer.get() : files_.image.get();
}

void Disk::mark_written(std::uint64_t offset, std::uint64_t size) {
  if (!has_private_layer()) {
    return;
  }
  for (auto sector = offset / kSectorSize; sector < (offset + size) / kSectorSize; ++sector) {
    const std::uint64_t bit = sector % kSectorsPerChunk;
    written_[sector / kSectorsPerChunk][bit / 8] |= 1U << (bit % 8);
  }
}

/// Copies up the sectors of a page that the guest has not written.
void Disk::fill_out_page(std::uint64_t start) {
  const std::uint64_t end = std::min(start + kPageSize, size_);
  std::array<std::byte, kPageSize> buffer{};
  for (std::uint64_t offset = start; offset < end;) {
    const Piece piece = locate(offset, end - offset);
    if (piece.fd != files_.private_layer.get()) {
      const auto bytes = std::span(buffer).first(piece.size);
      base::read_at(file_numbered(piece.fd), piece.file_offset, bytes, name_);
      base::write_at(files_.private_layer, offset, bytes, name_);
    }
    offset += piece.size;
  }
}

const base::Fd& Disk::file_numbered(int fd) const {
  const auto layer = std::ranges::find(files_.layers, fd, &base::Fd::get);
  return layer == files_.layers.end() ? files_.image : *layer;
}

LayerId Disk::seal() {
  if (!has_private_layer()) {
    base::fail(ErrorKind::kConflict, "{} has no private layer to seal", name_);
  }
  if (sealed_.size() >= kMaxLayers) {
    base::fail(ErrorKind::kTooLarge, "{} already has the most layers that can be restored, {}",
               name_, kMaxLayers);
  }
  std::vector<Extent> extents;
  for (const auto& [number, pages] : written_) {
    for (std::size_t page = 0; page < pages.size(); ++page) {
      if (pages[page] == 0) {
        continue;
      }
      const std::uint64_t start = (number * kSectorsPerChunk / kSectorsPerPage + page) * kPageSize;
      if (pages[page] != kWholePage) {
        fill_out_page(start);
      }
      if (extents.empty() || extents.back().end() != start) {
        extents.push_back({.start = start, .file_offset = start});
      }
      extents.back().size += kPageSize;
    }
  }
  being_sealed_ = {.kind = LayerKind::kDisk,
                   .id = new_layer_id(),
                   .parent = newest_layer(),
                   .size = size_,
                   .extents = std::move(extents)};
  // So that continue_in() has nothing left that can fail.
  sealed_.reserve(sealed_.size() + 1);
  files_.layers.reserve(files_.layers.size() + 1);
  size_before_seal_ = base::file_size(files_.private_layer, name_);
  seal_layer(files_.private_layer, being_sealed_, fmt::format("the private layer of {}", name_));
  return being_sealed_.id;
}

void Disk::continue_in(base::Fd next_private_layer) noexcept {
  sealed_.push_back(std::move(being_sealed_));
  files_.layers.push_back(std::exchange(files_.private_layer, std::move(next_private_layer)));
  written_.clear();
}

void Disk::unseal() noexcept {
  // An index that stays behind does no harm: it lies in sectors that do not count as written.
  std::ignore = ::ftruncate(files_.private_layer.get(), static_cast<off_t>(size_before_seal_));
}

void Disk::restack(std::vector<base::Fd> layers) {
  auto stack = read_layer_stack(layers, LayerKind::kDisk, size_, name_);
  if ((stack.empty() ? LayerId::kNone : stack.back().id) != newest_layer()) {
    base::fail(ErrorKind::kCorrupt, "the layers given for {} do not hold what its own do", name_);
  }
  sealed_ = std::move(stack);
  files_.layers = std::move(layers);
}

void Disk::sync() const {
  if (has_private_layer() || !read_only()) {
    base::sync_file(has_private_layer() ? files_.private_layer : files_.image, name_);
  }
}

}  // namespace mayfly::snapshot
