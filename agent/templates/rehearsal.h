// Finds the working sets of a snapshot that has just been baked, by restoring it and watching.
#pragma once

#include "agent/runtime/runtime.h"
#include "agent/store/folders.h"

namespace mayfly::agent {

/// Adds the working sets to `memory`, the memory file of `baked`, which nothing else may be using.
/// If the guest misbehaves, the snapshot gets none.
Task<> rehearse(Runtime& runtime, const VmSpec& spec, const BakedTemplate& baked,
                const Path& memory);

}  // namespace mayfly::agent
