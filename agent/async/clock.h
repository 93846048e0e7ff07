// The agent's only source of time, which tests can advance.
#pragma once

#include <chrono>

#include "base/time.h"

namespace mayfly::agent {

struct Clock : std::chrono::steady_clock {
  static time_point now();
  /// The time of day.
  static base::WallTime wall();
};

}  // namespace mayfly::agent
