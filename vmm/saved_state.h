// What a snapshot's state file says.
#pragma once

#include <cstdint>
#include <string>

#include "base/fd.h"
#include "base/json.h"
#include "snapshot/layer.h"
#include "vmm/x86/state.h"

namespace mayfly::vmm {

struct SavedState {
  std::uint64_t memory_bytes = 0;
  /// The newest layer of the memory that goes with this state.
  snapshot::LayerId memory_layer = snapshot::LayerId::kNone;
  x86::KvmState kvm;
  /// From Board::save().
  base::Value devices;
  /// Any bytes. They mean something only to whoever asked for the save.
  std::string note;
  /// Whether the guest was booted with a VMGenID device.
  bool has_generation_id = false;
  /// x86::feature_names() of the guest's CPUs, for whoever chooses a host. It is not read back.
  std::string cpu_features;
};

void write_saved_state(const base::Fd& file, const SavedState& state);

/// Throws kCorrupt for a file that is damaged or malformed. KVM and the devices check the values.
SavedState read_saved_state(const base::Fd& file);

}  // namespace mayfly::vmm
