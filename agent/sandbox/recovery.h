// Brings a stored sandbox back into service when an agent starts.
#pragma once

#include "agent/sandbox/sandbox.h"

namespace mayfly::agent {

/// If its record says that it runs, it adopts `survivor`. Failing that, it is paused at the save
/// that its VMM made before it ended. Without such a save, it has failed.
Task<> recover_sandbox(SandboxRef sandbox, Files& files, std::unique_ptr<Vmm> survivor);

}  // namespace mayfly::agent
