// The call that a VM is restored for: files and code in, output and artifacts out.
#pragma once

#include "rootfs/guest/connection.h"
#include "rootfs/guest/pythons.h"

namespace mayfly::rootfs {

/// `first` is its first message. Sends all of the answer, and returns once the agent has hung up.
void run_one_shot(Connection& agent, Connection::Message first, System& system, Pythons& pythons,
                  bool disk_may_have_changed);

}  // namespace mayfly::rootfs
