// Admits events at a rate, with bursts.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "agent/async/clock.h"

namespace mayfly::agent {

class RateLimiter {
 public:
  /// That long's worth of events may come at once.
  RateLimiter() = default;
  explicit RateLimiter(std::chrono::seconds burst) : burst_(burst) {}

  bool admit(std::uint64_t per_second, Clock::time_point now = Clock::now()) {
    constexpr Clock::duration kSecond = std::chrono::seconds(1);
    const Clock::time_point paid_at =
        std::max(busy_until_, now) + kSecond / static_cast<Clock::rep>(per_second);
    if (paid_at > now + burst_) {
      return false;
    }
    busy_until_ = paid_at;
    return true;
  }

 private:
  std::chrono::seconds burst_{1};
  /// When the events so far will have been paid for.
  Clock::time_point busy_until_;
};

}  // namespace mayfly::agent
