// Finds the working sets of a snapshot that has just been baked, by restoring it and watching.
#pragma once

#include <functional>

#include "agent/runtime/launcher.h"
#include "agent/store/folders.h"

namespace mayfly::agent {

/// Adds them to the file `memory`, which nothing else may be using. `kind` restores it. A guest
/// that misbehaves is left without.
Task<> rehearse(const Standby& kind, const Path& memory, Launcher& launcher);

}  // namespace mayfly::agent
