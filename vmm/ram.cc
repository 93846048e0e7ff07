#include "vmm/ram.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "base/error.h"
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

std::uint64_t checked(std::uint64_t size) {
  if (size < kMinMemory || size > kMaxMemory || size % kPageSize != 0) {
    base::fail(ErrorKind::kInvalid,
               "memory must be whole pages, from {} MiB to {} GiB, not {} bytes",
               kMinMemory / base::kMiB, kMaxMemory / base::kGiB, size);
  }
  return size;
}

/// Every page that was ever touched, and perhaps more, found without touching any.
PageSet touched_pages(std::span<std::byte> ram) {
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
  // A page that is in swap looks just like one that was never touched.
  struct sysinfo host{};
  if (::sysinfo(&host) < 0 || host.freeswap != host.totalswap) {
    pages.add({.size = ram.size()});
  }
  return pages;
}

}  // namespace

Ram::Ram(std::uint64_t size, bool track_writes)
    : memory_(x86::ram_regions(checked(size))), track_writes_(track_writes) {}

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
  snapshot::load_memory_layers(memory_.mapping(), layers, loaded_);
  newest_layer_ = newest;
  layer_count_ = loaded_.size();
}

void Ram::page_in(const base::Fd& layer, std::optional<std::size_t> working_set,
                  const base::Fd& vcpu) {
  const auto ram = memory_.mapping().bytes();
  if (!working_set) {
    base::check(::madvise(ram.data(), ram.size(), MADV_RANDOM), "cannot turn read-ahead off");
    return;
  }
  PageSet pages;
  PageSet written;
  const auto add_set = [&](std::size_t which) {
    const snapshot::WorkingSet set = snapshot::read_working_set(layer, which, size());
    std::ranges::for_each(set.read, [&](auto run) { pages.add(run); });
    std::ranges::for_each(set.written, [&](auto run) { written.add(run); });
  };
  add_set(*working_set);
  if (loaded_.size() > 1) {
    add_set(snapshot::kThawSet);
  }
  // KVM maps a page for writing only if our copy of it has been made.
  for (const snapshot::Run& run : written.runs()) {
    ::madvise(&ram[run.start], run.size, MADV_POPULATE_WRITE);
    pages.add(run);
  }
  const std::vector<snapshot::Run> runs = pages.runs();
  if (!std::ranges::all_of(runs, [&](auto run) { return map_for_guest(vcpu, memory_, run); })) {
    for (const snapshot::Run& run : runs) {
      ::madvise(&ram[run.start], run.size, MADV_POPULATE_READ);
    }
  }
}

LayerId Ram::save(const Vm& vm, const base::Fd& file, bool diff) {
  if (diff && layer_count_ >= snapshot::kMaxLayers) {
    base::fail(
        ErrorKind::kTooLarge,
        "the memory already has the most layers that can be restored, {}. Save a full snapshot",
        snapshot::kMaxLayers);
  }
  if (track_writes_) {
    vm.take_dirty_log(written_since_layer_);
    written_since_layer_.add(memory_.written());
    written_ever_.add(written_since_layer_.bitmap());
  }
  const auto ram = memory_.mapping().bytes();
  return diff ? write_memory_layer(file, ram, written_since_layer_, newest_layer_).id
              : write_memory_layer(file, ram, pages_in_use(), LayerId::kNone).id;
}

void Ram::commit(LayerId layer, bool diff) {
  layer_count_ = diff ? layer_count_ + 1 : 1;
  newest_layer_ = layer;
  written_since_layer_ = {};
  memory_.clear_written();
}

void Ram::restack(std::span<const base::Fd> layers) {
  layer_count_ = read_stack(layers, newest_layer_).size();
}

PageSet Ram::pages_in_use() const {
  PageSet pages = track_writes_ ? written_ever_ : touched_pages(memory_.mapping().bytes());
  for (const snapshot::LayerIndex& layer : loaded_) {
    for (const snapshot::Extent& extent : layer.extents) {
      pages.add({.start = extent.start, .size = extent.size});
    }
  }
  return pages;
}

}  // namespace mayfly::vmm
