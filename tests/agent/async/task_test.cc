#include "agent/async/task.h"

#include <gtest/gtest.h>

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

Task<> time(Clock::duration limit, Task<> task, bool& in_time) {
  in_time = co_await within(limit, std::move(task));
}

TEST(Within, SaysWhetherTheTaskEndedInTime) {
  bool in_time = false;
  run_loop(time(1h, sleep_for(1ms), in_time));
  EXPECT_TRUE(in_time);
  run_loop(time(1ms, sleep_for(1h), in_time));
  EXPECT_FALSE(in_time);
}

TEST(Within, DoesNotTakeACancelledWaitForASignal) {
  Signal never;
  bool in_time = true;
  run_loop(time(1ms, never.wait(), in_time));
  EXPECT_FALSE(in_time);
}

}  // namespace
}  // namespace mayfly::agent
