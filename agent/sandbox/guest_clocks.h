// Sends running guests the time again when the host's clock has jumped. A guest's clock stands
// still while the host sleeps, and does not follow when the host's is set.
#pragma once

#include "agent/async/task.h"

namespace mayfly::agent {

struct HostState;

/// Runs until it is cancelled.
Task<> keep_guest_clocks_right(HostState& host);

/// Sets the clock of every running sandbox and call. A paused sandbox gets the time as it resumes.
Task<> set_guest_clocks(HostState& host);

}  // namespace mayfly::agent
