#include "agent/async/clock.h"

namespace mayfly::agent {
namespace {

Clock::Source* clock_source = nullptr;

}  // namespace

Clock::time_point Clock::now() { return clock_source ? clock_source->now() : steady_clock::now(); }

base::WallTime Clock::wall() { return clock_source ? clock_source->wall() : base::wall_time(); }

void Clock::set_source(Source* source) { clock_source = source; }

Clock::duration Clock::to_wait_duration(duration left) {
  return clock_source ? clock_source->real_wait(left) : left;
}

}  // namespace mayfly::agent
