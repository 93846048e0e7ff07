// Gives a file in the cache a second home with the state, so that clearing the cache loses nothing.
#pragma once

#include <functional>

#include "agent/async/task.h"
#include "agent/config/folders.h"

namespace mayfly::agent {

/// Links it, or across file systems copies it with its holes. `kept` is then whole and durable, and
/// if it existed, it is left alone. Its folder also sees a draft, "<kept>.draft".
Task<> keep_file(Path cached, Path kept);

/// `keep_file`, or a stand-in that has it done on another machine.
using Keeper = std::function<Task<>(Path cached, Path kept)>;

}  // namespace mayfly::agent
