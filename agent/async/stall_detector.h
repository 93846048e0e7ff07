// Times the turns of the loop, and logs those that take too long.
//
// A turn is all that the loop does between two looks at its descriptors, so no client is heard
// while it lasts. It is measured in real time, and so includes any wait for a CPU.
#pragma once

#include <chrono>
#include <cstdint>

struct epoll_event;

namespace mayfly::agent {

struct LoopTimes {
  std::chrono::nanoseconds longest_turn{};
  /// The sum of all turns.
  std::chrono::nanoseconds busy{};
  /// The turns that were over the limit.
  std::uint64_t stalls = 0;
};

/// Times the calling thread's loop from now on. It logs at most one stall a second.
void detect_stalls(std::chrono::nanoseconds limit);

/// Of the calling thread's loop, since its last detect_stalls().
LoopTimes loop_times();

/// Asio calls this in place of epoll_wait.
int wait_between_turns(int epoll, epoll_event* events, int most, int timeout);

}  // namespace mayfly::agent
