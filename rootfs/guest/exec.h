// Runs a command in a lasting sandbox.
#pragma once

#include "rootfs/guest/connection.h"
#include "rootfs/guest/parking.h"

namespace mayfly::rootfs {

/// Sends all of the answer but the Done. `cancelled` becomes readable on a Cancel.
void execute(Connection& agent, protocol::guest::Exec request, int cancelled, System& system,
             ParkingSpace& space);

}  // namespace mayfly::rootfs
