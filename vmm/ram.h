// A VM's memory, and what is known of which pages a snapshot has to hold.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/fd.h"
#include "base/guest_memory.h"
#include "snapshot/layer.h"
#include "snapshot/page_set.h"
#include "snapshot/working_set.h"
#include "vmm/backing.h"
#include "vmm/kvm.h"

namespace mayfly::vmm {

class Ram {
 public:
  Ram(std::uint64_t size, bool track_writes);

  base::GuestMemory& memory() { return memory_; }
  std::uint64_t size() const { return memory_.mapping().bytes().size(); }
  bool tracks_writes() const { return track_writes_; }

  /// Fills new RAM from a stack of layers, whose newest has to be `newest`.
  void load(std::span<const base::Fd> layers, snapshot::LayerId newest);

  /// Maps a working set of the oldest layer and `more`, for us and for KVM. If KVM cannot do that
  /// ahead, returns the pages, of which only those that will be written are then mapped for us.
  std::vector<snapshot::Run> page_in(const base::Fd& layer, std::optional<std::size_t> working_set,
                                     const snapshot::WorkingSet& more, const base::Fd& vcpu);

  /// The same for one run, while the vCPU is stopped.
  void map_ahead(snapshot::Run run, bool for_writing, const base::Fd& vcpu);

  /// For a VM that was loaded and does not track writes.
  void offer_huge_pages() const { backing_.offer_huge_pages(); }

  /// Gives back to the host the whole blocks among these bytes. They then read as zeros, here and
  /// in every VM that is restored from a later save. The guest may be running.
  void discard(const Vm& vm, base::GuestAddress start, std::size_t length);

  /// Moves what the guest has written into the spill file, while the VM is paused, and returns how
  /// many bytes that freed. Only the first `file` is used.
  std::uint64_t spill(const Vm& vm, base::Fd file);
  std::uint64_t spilled_bytes() const { return backing_.spilled_pages().bytes(); }

  /// Writes a layer while the VM is paused. Later diffs build on it only after commit().
  snapshot::LayerId save(const Vm& vm, const base::Fd& file, bool diff);
  void commit(snapshot::LayerId layer, bool diff);

  /// Takes note of the stack that later diffs will lie on. What is mapped stays.
  void restack(std::span<const base::Fd> layers);

 private:
  std::vector<snapshot::LayerIndex> read_stack(std::span<const base::Fd> layers,
                                               snapshot::LayerId newest) const;
  void collect_writes(const Vm& vm);
  void guess_writes();
  snapshot::PageSet pages_in_use();
  snapshot::PageSet zeros_to_cover() const;

  base::GuestMemory memory_;
  bool track_writes_;
  Backing backing_;
  std::vector<snapshot::LayerIndex> loaded_;
  snapshot::LayerId newest_layer_ = snapshot::LayerId::kNone;
  std::size_t layer_count_ = 0;
  /// KVM forgets what it reports, so its log is kept here until a layer that holds it is stored.
  snapshot::PageSet written_since_layer_;
  snapshot::PageSet discarded_since_layer_;
  /// What the layers that this VM has saved cover.
  snapshot::PageSet saved_;
  /// The pages that are known to take memory which the host cannot reclaim.
  snapshot::PageSet private_;
};

}  // namespace mayfly::vmm
