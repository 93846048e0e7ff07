// Cuts long work on the loop, such as a walk over every sandbox, into short turns.
#pragma once

#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "agent/async/task.h"

namespace mayfly::agent {

/// Lets the loop look at its descriptors and run all else that is ready.
inline Task<> next_turn() { co_await asio::post(loop(), asio::use_awaitable); }

class TimeSlice {
 public:
  /// Call it between two steps. Other tasks may run meanwhile, so hold no iterator across it.
  Task<> pause_if_due() {
    if (Clock::now() >= ends_at_) {
      co_await next_turn();
      ends_at_ = Clock::now() + kLength;
    }
  }

 private:
  static constexpr std::chrono::milliseconds kLength{1};

  Clock::time_point ends_at_ = Clock::now() + kLength;
};

}  // namespace mayfly::agent
