#include "vmm/ram.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "base/error.h"
#include "base/scope_exit.h"
#include "snapshot/memory.h"
#include "snapshot/working_set.h"
#include "vmm/config.h"
#include "vmm/x86/layout.h"

namespace mayfly::vmm {
namespace {

using base::ErrorKind;
using base::kPageSize;
using snapshot::LayerId;
using snapshot::PageSet;

/// A page takes twice its room from when it is written to the spill file until it is remapped.
constexpr std::uint64_t kSpillStep = 32 * base::kMiB;

std::uint64_t checked(std::uint64_t size) {
  if (size < kMinMemory || size > kMaxMemory || size % kPageSize != 0) {
    base::fail(ErrorKind::kInvalid,
               "memory must be whole pages, from {} MiB to {} GiB, not {} bytes",
               kMinMemory / base::kMiB, kMaxMemory / base::kGiB, size);
  }
  return size;
}

void add_extents(PageSet& pages, const snapshot::LayerIndex& layer) {
  for (const snapshot::Extent& extent : layer.extents) {
    pages.add({.start = extent.start, .size = extent.size});
  }
}

PageSet resident_pages(std::span<std::byte> ram) {
  PageSet pages;
  std::vector<unsigned char> resident(base::kGiB / kPageSize);
  for (std::uint64_t start = 0; start < ram.size(); start += base::kGiB) {
    const std::uint64_t size = std::min(base::kGiB, ram.size() - start);
    base::check(::mincore(&ram[start], size, resident.data()), "cannot list the resident pages");
    for (std::uint64_t page = 0; page < size / kPageSize; ++page) {
      if ((resident[page] & 1) != 0) {
        pages.add({.start = start + page * kPageSize, .size = kPageSize});
      }
    }
  }
  return pages;
}

/// Every anonymous page that was ever touched, and perhaps more, found without touching any.
PageSet touched_pages(std::span<std::byte> ram) {
  PageSet pages = resident_pages(ram);
  // A page that is in swap looks just like one that was never touched.
  struct sysinfo host{};
  if (::sysinfo(&host) < 0 || host.freeswap != host.totalswap) {
    pages.add({.size = ram.size()});
  }
  return pages;
}

}  // namespace

/// KVM maps small pages while it logs writes. A huge page behind them would gain little, and would
/// make a guest that touches one page pay for 512.
Ram::Ram(std::uint64_t size, bool track_writes)
    : memory_(x86::ram_regions(checked(size))),
      track_writes_(track_writes),
      backing_(memory_.mapping().bytes(), /*small_pages=*/track_writes) {}

std::vector<snapshot::LayerIndex> Ram::read_stack(std::span<const base::Fd> layers,
                                                  LayerId newest) const {
  auto stack = read_layer_stack(layers, snapshot::LayerKind::kMemory, size(), "memory");
  if (stack.empty() || stack.back().id != newest) {
    base::fail(ErrorKind::kCorrupt,
               "the memory is not what the snapshot's state was saved with: its newest layer is "
               "missing or from another snapshot");
  }
  return stack;
}

void Ram::load(std::span<const base::Fd> layers, LayerId newest) {
  loaded_ = read_stack(layers, newest);
  for (const snapshot::Run& run :
       snapshot::load_memory_layers(memory_.mapping(), layers, loaded_)) {
    private_.add(run);
  }
  backing_.note_layers(loaded_);
  newest_layer_ = newest;
  layer_count_ = loaded_.size();
}

std::vector<snapshot::Run> Ram::page_in(const base::Fd& layer,
                                        std::optional<std::size_t> working_set,
                                        const snapshot::WorkingSet& more, const base::Fd& vcpu) {
  const auto ram = memory_.mapping().bytes();
  if (!working_set) {
    base::check(::madvise(ram.data(), ram.size(), MADV_RANDOM), "cannot turn read-ahead off");
    return {};
  }
  PageSet pages;
  PageSet written;
  const auto add_set = [&](const snapshot::WorkingSet& set) {
    std::ranges::for_each(set.read, [&](auto run) { pages.add(run); });
    std::ranges::for_each(set.written, [&](auto run) { written.add(run); });
  };
  add_set(snapshot::read_working_set(layer, *working_set, size()));
  add_set(more);
  if (loaded_.size() > 1) {
    add_set(snapshot::read_working_set(layer, snapshot::kThawSet, size()));
  }
  // KVM maps a page for writing only if our copy of it has been made.
  for (const snapshot::Run& run : written.runs()) {
    ::madvise(&ram[run.start], run.size, MADV_POPULATE_WRITE);
    pages.add(run);
  }
  std::vector<snapshot::Run> runs = pages.runs();
  if (std::ranges::all_of(runs, [&](auto run) { return map_for_guest(vcpu, memory_, run); })) {
    return {};
  }
  return runs;
}

void Ram::map_ahead(snapshot::Run run, bool for_writing, const base::Fd& vcpu) {
  std::byte* const start = &memory_.mapping().bytes()[run.start];
  if (for_writing) {
    ::madvise(start, run.size, MADV_POPULATE_WRITE);
  }
  if (!map_for_guest(vcpu, memory_, run) && !for_writing) {
    ::madvise(start, run.size, MADV_POPULATE_READ);
  }
}

void Ram::discard(const Vm& vm, base::GuestAddress start, std::size_t length) {
  const auto offset = memory_.offset_of(start, length);
  const snapshot::Run run = offset ? backing_.zeroable_part({*offset, length}) : snapshot::Run();
  if (run.size == 0) {
    return;
  }
  if (track_writes_) {
    // The logs are cleared first, so that a write which comes meanwhile is not missed.
    vm.clear_dirty_log(run);
    memory_.clear_written(run.start, run.size);
  }
  if (!backing_.zero(run)) {
    written_since_layer_.add(run);
    private_.add(run);
    return;
  }
  written_since_layer_.remove(run);
  private_.remove(run);
  discarded_since_layer_.add(run);
}

std::uint64_t Ram::spill(const Vm& vm, base::Fd file) {
  backing_.take_spill_file(std::move(file));
  if (track_writes_) {
    collect_writes(vm);
  } else {
    guess_writes();
  }
  const std::uint64_t before = private_.bytes();
  const std::vector<snapshot::Run> blocks = backing_.blocks_to_spill(private_);
  for (std::span rest(blocks); !rest.empty();) {
    const auto step = rest.first(std::clamp(kSpillStep / rest[0].size, 1UL, rest.size()));
    backing_.spill(step);
    std::ranges::for_each(step, [this](snapshot::Run block) { private_.remove(block); });
    rest = rest.subspan(step.size());
  }
  if (!track_writes_) {
    // Otherwise guess_writes() would take the cached pages for written ones.
    backing_.drop_spill_cache();
  }
  return before - private_.bytes();
}

/// Needs a paused VM.
void Ram::collect_writes(const Vm& vm) {
  PageSet written;
  // KVM has forgotten one region's log by the time that it fails for the next.
  const base::ScopeExit keep([&] {
    written_since_layer_.add(written.bitmap());
    private_.add(written.bitmap());
  });
  vm.take_dirty_log(written);
  written.add(memory_.written());
  memory_.clear_written();
}

/// With no log, a page that is resident counts as written. That would be wrong for most pages of a
/// layer, which are shared with other VMs, so none of those count.
void Ram::guess_writes() {
  PageSet written = resident_pages(memory_.mapping().bytes());
  for (const snapshot::Run& run : backing_.layer_pages().runs()) {
    written.remove(run);
  }
  private_.add(written.bitmap());
}

LayerId Ram::save(const Vm& vm, const base::Fd& file, bool diff) {
  if (diff && layer_count_ >= snapshot::kMaxLayers) {
    base::fail(
        ErrorKind::kTooLarge,
        "the memory already has the most layers that can be restored, {}. Save a full snapshot",
        snapshot::kMaxLayers);
  }
  if (track_writes_) {
    collect_writes(vm);
  }
  const auto ram = memory_.mapping().bytes();
  const snapshot::LayerIndex layer =
      diff ? write_memory_layer(file, ram, written_since_layer_, newest_layer_, zeros_to_cover())
           : write_memory_layer(file, ram, pages_in_use(), LayerId::kNone);
  add_extents(saved_, layer);
  return layer.id;
}

void Ram::commit(LayerId layer, bool diff) {
  layer_count_ = diff ? layer_count_ + 1 : 1;
  newest_layer_ = layer;
  written_since_layer_ = {};
  discarded_since_layer_ = {};
}

void Ram::restack(std::span<const base::Fd> layers) {
  layer_count_ = read_stack(layers, newest_layer_).size();
}

PageSet Ram::pages_in_use() {
  PageSet pages = track_writes_ ? private_ : touched_pages(memory_.mapping().bytes());
  pages.add(backing_.layer_pages().bitmap());
  pages.add(backing_.spilled_pages().bitmap());
  return pages;
}

/// The discarded pages in which a layer below the next diff would otherwise show through.
PageSet Ram::zeros_to_cover() const {
  PageSet below = saved_;
  for (const snapshot::LayerIndex& layer : loaded_) {
    add_extents(below, layer);
  }
  PageSet zeros = discarded_since_layer_;
  for (const snapshot::Run& gap : below.gaps_in({.size = size()})) {
    zeros.remove(gap);
  }
  return zeros;
}

}  // namespace mayfly::vmm
