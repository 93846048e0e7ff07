// Reports on the processes that code leaves in the background, whose files may be half written.
#pragma once

#include "rootfs/guest/process.h"
#include "rootfs/guest/relay.h"

namespace mayfly::rootfs {

/// For a call whose first process has ended, or run out of time. Gives the others a moment, kills
/// them, queues their last output, and remarks on them and on the files in /workspace that they
/// were writing. Returns whether there were such files.
bool end_background(Relay& relay, Process& process, bool timed_out);

/// The same remark and result for a command, whose children live on.
bool remark_on_unfinished_files(Relay& relay, Process& process);

}  // namespace mayfly::rootfs
