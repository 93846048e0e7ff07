// The life of a VM that serves one call.
#pragma once

#include "agent/guest/call_io.h"
#include "agent/sandbox/services.h"
#include "agent/sandbox/snapshots.h"

namespace mayfly::agent {

/// The VM is destroyed once the Outcome has been delivered, or the call has failed or been
/// cancelled. What the guest writes to its disk goes to a file with no name.
Task<> run_once(Services& services, const Snapshots& snapshots, const Caller& caller, Call call,
                Input& input, Output output);

}  // namespace mayfly::agent
