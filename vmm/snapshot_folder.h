// Opens a snapshot that is laid out in one folder, as docs/snapshots.md describes.
#pragma once

#include <string>

#include "vmm/config.h"
#include "vmm/saved_state.h"
#include "vmm/verifier.h"

namespace mayfly::vmm {

struct OpenSnapshot {
  SavedState state;
  RestoreConfig config;
};

/// Throws kCorrupt if a file is damaged. None will be written: the drives get private layers that
/// vanish with the process. Network devices are joined to nothing.
OpenSnapshot open_snapshot_folder(const std::string& folder, const Verifier& verifier);

}  // namespace mayfly::vmm
