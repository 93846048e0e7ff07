// A server that only takes and gives bytes. mayfly bench times it behind the gateway, and straight
// at the other end of the tap.
#pragma once

#include <cstdint>

#include "agent/async/task.h"
#include "base/fd.h"

namespace mayfly::agent::gateway {

inline constexpr std::uint16_t kYardstickPort = 7;

/// Each request is two big-endian 32-bit counts: of the bytes that follow it, and of those wanted
/// back.
Task<> serve_yardstick(base::Fd client);

}  // namespace mayfly::agent::gateway
