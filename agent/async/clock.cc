#include "agent/async/clock.h"

namespace mayfly::agent {

Clock::time_point Clock::now() { return steady_clock::now(); }

base::WallTime Clock::wall() { return base::wall_time(); }

}  // namespace mayfly::agent
