#include "vmm/backing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/mapping.h"

namespace mayfly::vmm {
namespace {

using snapshot::Run;

constexpr std::string_view kSpillFile = "the spill file";

/// The rest of a block is written with its private pages, and is then no longer shared with other
/// VMs. So a block is spilled only if at least one in this many of its pages is private.
constexpr std::uint64_t kMaxSpillOverhead = 8;

/// Each part that gets huge pages costs a restore one system call.
constexpr std::uint64_t kMinHugePart = 64 * base::kMiB;

Run whole_blocks_in(Run run, std::uint64_t block_size) {
  const std::uint64_t start = (run.start + block_size - 1) / block_size * block_size;
  const std::uint64_t end = run.end() / block_size * block_size;
  return start < end ? Run{.start = start, .size = end - start} : Run{};
}

}  // namespace

Backing::Backing(std::span<std::byte> ram, bool small_pages)
    : ram_(ram),
      block_size_(std::max(kMinBlockSize, std::bit_ceil(ram.size()) / kMaxBlocks)),
      small_pages_(small_pages) {
  if (small_pages_) {
    // This fails only on a kernel that has no huge pages.
    ::madvise(ram_.data(), ram_.size(), MADV_NOHUGEPAGE);
  }
}

void Backing::note_layers(std::span<const snapshot::LayerIndex> stack) {
  for (const snapshot::LayerIndex& layer : stack) {
    for (const snapshot::Extent& extent : layer.extents) {
      new_extents_.push_back({.start = extent.start, .size = extent.size});
    }
  }
}

void Backing::offer_huge_pages() const {
  std::vector<Run> extents = new_extents_;
  extents.push_back({.start = ram_.size()});
  std::ranges::sort(extents, {}, &Run::start);
  std::uint64_t covered = 0;
  for (const Run& extent : extents) {
    if (extent.start >= covered + kMinHugePart) {
      ::madvise(&ram_[covered], extent.start - covered, MADV_HUGEPAGE);
    }
    covered = std::max(covered, extent.end());
  }
}

const snapshot::PageSet& Backing::layer_pages() {
  for (const Run& extent : std::exchange(new_extents_, {})) {
    layer_pages_.add(extent);
  }
  return layer_pages_;
}

bool Backing::has_file_pages(Run run) {
  return layer_pages().bytes_in(run) > 0 || spilled_.bytes_in(run) > 0;
}

Run Backing::zeroable_part(Run run) {
  return whole_blocks_in(run, has_file_pages(run) ? block_size_ : kMinBlockSize);
}

bool Backing::zero(Run run) {
  if (!has_file_pages(run)) {
    return ::madvise(&ram_[run.start], run.size, MADV_DONTNEED) == 0;
  }
  // Dropping the pages would bring back the file's bytes, which the guest may have erased since.
  if (!remap(run, base::Fd())) {
    return false;
  }
  if (spilled_.bytes_in(run) > 0) {
    spilled_.remove(run);
    punch_hole(run);
  }
  return true;
}

void Backing::take_spill_file(base::Fd file) {
  if (spill_file_) {
    return;
  }
  // A file that holds anything may be one that some VM has mapped.
  struct stat status{};
  if (::fstat(file.get(), &status) < 0 || !S_ISREG(status.st_mode) || status.st_size != 0 ||
      (::fcntl(file.get(), F_GETFL) & (O_ACCMODE | O_APPEND)) != O_RDWR) {
    base::fail(base::ErrorKind::kInvalid,
               "{} must be an empty regular file that is open for reading and writing", kSpillFile);
  }
  // Some file systems cannot map files, and remap() must not be the one to find that out.
  base::Mapping::shared(file, base::kPageSize, PROT_READ);
  spill_file_ = std::move(file);
}

std::vector<Run> Backing::blocks_to_spill(const snapshot::PageSet& private_pages) const {
  std::vector<Run> blocks;
  for (std::uint64_t start = 0; start < ram_.size(); start += block_size_) {
    const Run block{.start = start, .size = std::min(block_size_, ram_.size() - start)};
    if (private_pages.bytes_in(block) * kMaxSpillOverhead >= block.size) {
      blocks.push_back(block);
    }
  }
  return blocks;
}

void Backing::spill(std::span<const Run> blocks) {
  snapshot::PageSet pages;
  std::ranges::for_each(blocks, [&](Run block) { pages.add(block); });
  const std::vector<Run> runs = pages.runs();
  try {
    // A block may be mapped from this file already. Each of its pages is then either a private
    // copy, which the write does not touch, or is given the bytes that it has.
    for (const Run& run : runs) {
      base::write_at(spill_file_, run.start, ram_.subspan(run.start, run.size), kSpillFile);
    }
    // An error in a later write-back would lose the only copy.
    base::sync_file(spill_file_, kSpillFile);
    for (const Run& run : runs) {
      if (!remap(run, spill_file_)) {
        base::fail_errno("cannot map {}", kSpillFile);
      }
      spilled_.add(run);
    }
  } catch (const base::Error&) {
    // The disk may be full, so what was written in vain must not stay.
    for (const Run& run : runs) {
      std::ranges::for_each(spilled_.gaps_in(run), [this](Run gap) { punch_hole(gap); });
    }
    throw;
  }
}

void Backing::drop_spill_cache() const {
  ::posix_fadvise(spill_file_.get(), 0, 0, POSIX_FADV_DONTNEED);
}

/// With no file, the new pages are anonymous.
bool Backing::remap(Run run, const base::Fd& file) {
  std::byte* const start = &ram_[run.start];
  const int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (file ? 0 : MAP_ANONYMOUS);
  if (::mmap(start, run.size, PROT_READ | PROT_WRITE, flags, file.get(),
             static_cast<off_t>(file ? run.start : 0)) == MAP_FAILED) {
    // Linux may have removed the old mapping first. Our own data could then be placed in the hole,
    // where the guest would reach it.
    if (unsigned char resident = 0; ::mincore(start, base::kPageSize, &resident) < 0) {
      std::abort();
    }
    return false;
  }
  if (small_pages_ && !file) {
    ::madvise(start, run.size, MADV_NOHUGEPAGE);
  }
  layer_pages();
  layer_pages_.remove(run);
  return true;
}

/// Nothing maps these bytes, so a file system that cannot do this only keeps their room.
void Backing::punch_hole(Run run) const {
  ::fallocate(spill_file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(run.start), static_cast<off_t>(run.size));
}

}  // namespace mayfly::vmm
