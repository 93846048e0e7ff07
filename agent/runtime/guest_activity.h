// What a VM has done since it started, as the host counts it.
#pragma once

#include <chrono>
#include <cstdint>

#include "base/time.h"

namespace mayfly::agent {

struct GuestActivity {
  base::WallTime measured_at;
  std::chrono::nanoseconds cpu_time{};
  std::uint64_t disk_bytes = 0;
  std::uint64_t network_frames = 0;
};

}  // namespace mayfly::agent
