// Work that is done once, before a template's snapshot, so that no call has to do it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rootfs/guest/process.h"

namespace mayfly::rootfs {

/// Runs the programs that calls are likely to, where the image has them.
void warm_page_cache(Reaper& reaper);

/// Returns once it has imported the modules and waits for a job. An image that has no Python, and
/// asks for no module, gets none.
std::unique_ptr<Process> start_warm_interpreter(const std::vector<std::string>& preload,
                                                Reaper& reaper);

/// Leaves nothing for a restored VM to write back, or to read before it can take a call.
void settle();

}  // namespace mayfly::rootfs
