// Work that is done once, before a template's snapshot, so that no call has to do it.
#pragma once

#include "rootfs/guest/process.h"

namespace mayfly::rootfs {

/// Runs the programs that calls are likely to, where the image has them.
void warm_page_cache(System& system);

/// Leaves nothing for a restored VM to write back, or to read before it can take a call.
void settle();

}  // namespace mayfly::rootfs
