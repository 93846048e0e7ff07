#include "agent/async/stall_detector.h"

#include <thread>

#include <gmock/gmock.h>

#include "agent/async/time_slice.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

Task<> block_the_loop(int times, Clock::duration each) {
  TimeSlice slice;
  for (int count = 0; count < times; ++count) {
    std::this_thread::sleep_for(each);
    co_await slice.pause_if_due();
  }
}

TEST(StallDetector, CountsEachLongTurnAndLogsTheFirst) {
  testing::internal::CaptureStderr();
  detect_stalls(10ms);
  run_loop(block_the_loop(3, 20ms));
  const LoopTimes times = loop_times();
  detect_stalls(1h);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("the loop stalled for"));
  EXPECT_GE(times.stalls, 3U);
  EXPECT_GE(times.longest_turn, 20ms);
  EXPECT_GE(times.busy, times.longest_turn + 40ms);
}

TEST(StallDetector, DoesNotCountTheWaitForEvents) {
  const Clock::time_point began = Clock::now();
  detect_stalls(1h);
  // The loop cannot be busy for the whole of a sleep, however slow the machine is.
  for (int tries = 0; tries < 100 && Clock::now() - began < loop_times().busy + 50ms; ++tries) {
    run_loop(sleep_for(60ms));
  }
  EXPECT_GE(Clock::now() - began, loop_times().busy + 50ms);
  EXPECT_EQ(loop_times().stalls, 0U);
}

}  // namespace
}  // namespace mayfly::agent
