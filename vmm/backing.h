// What lies behind each part of a VM's RAM, and the two ways to change that: zeroing a part, and
// moving it into the spill file. Both give memory back to the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/fd.h"
#include "base/units.h"
#include "snapshot/layer.h"
#include "snapshot/page_set.h"

namespace mayfly::vmm {

class Backing {
 public:
  /// KVM's dirty log is cleared 64 pages at a time.
  static constexpr std::uint64_t kMinBlockSize = 64 * base::kPageSize;

  /// Mappings are replaced only in whole blocks, so a guest can cut its RAM into no more than this
  /// many. A process may have 65530 by default.
  static constexpr std::uint64_t kMaxBlocks = 16384;

  /// `ram` is new and anonymous. With `small_pages`, none of it is ever given a huge page.
  Backing(std::span<std::byte> ram, bool small_pages);

  /// Takes note of the layers that were laid over RAM.
  void note_layers(std::span<const snapshot::LayerIndex> stack);

  /// Asks for huge pages in the large parts that no layer covers.
  void offer_huge_pages() const;

  /// The pages that came from a layer, and have been neither zeroed nor spilled.
  const snapshot::PageSet& layer_pages();
  const snapshot::PageSet& spilled_pages() const { return spilled_; }

  /// The part of `run` that zero() can take, which may be empty.
  snapshot::Run zeroable_part(snapshot::Run run);

  /// Frees these pages, which then read as zeros. If the host refuses, they stay as they were and
  /// this returns false. The guest may be running.
  [[nodiscard]] bool zero(snapshot::Run run);

  /// Keeps the first file that it is given. Throws kInvalid if that is not fit to spill into.
  void take_spill_file(base::Fd file);

  /// The blocks that have enough of `private_pages` to be worth spilling, in rising order.
  std::vector<snapshot::Run> blocks_to_spill(const snapshot::PageSet& private_pages) const;

  /// Writes these blocks, syncs them and maps them copy-on-write. Nothing may write to RAM
  /// meanwhile. Even if this throws, RAM reads as it did.
  void spill(std::span<const snapshot::Run> blocks);

  /// Has the host forget its cached copy of the spill file.
  void drop_spill_cache() const;

 private:
  bool has_file_pages(snapshot::Run run);
  [[nodiscard]] bool remap(snapshot::Run run, const base::Fd& file);
  void punch_hole(snapshot::Run run) const;

  std::span<std::byte> ram_;
  std::uint64_t block_size_;
  bool small_pages_;
  /// These join layer_pages_ when that is first needed, which for most VMs is never.
  std::vector<snapshot::Run> new_extents_;
  snapshot::PageSet layer_pages_;
  /// A page lies at the same offset in the file as in RAM.
  base::Fd spill_file_;
  snapshot::PageSet spilled_;
};

}  // namespace mayfly::vmm
