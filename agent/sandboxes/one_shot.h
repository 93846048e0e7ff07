// The life of a VM that serves one call.
#pragma once

#include "agent/launcher/vmm.h"
#include "agent/sandboxes/call_io.h"
#include "agent/templates/template.h"

namespace mayfly::agent {

/// Starts the template in a blank VMM and runs the call there. What the guest writes to its disk
/// goes to a file with no name in `scratch_folder`, which ends with the VMM.
Task<Outcome> run_once(Vmm& vmm, const Template& source, const Path& scratch_folder,
                       const Call& call, Input& input, const Output& output);

}  // namespace mayfly::agent
