// Joins a connection from the agent to a TCP port of the guest's own.
#pragma once

#include <cstdint>

#include "rootfs/guest/connection.h"

namespace mayfly::rootfs {

/// Half of the connections that the VMM carries, which leaves the rest to other operations.
inline constexpr int kMaxDials = 256;

/// Throws only before it has sent Done. Returns once both directions have ended.
void dial(Connection& agent, std::uint16_t port);

}  // namespace mayfly::rootfs
