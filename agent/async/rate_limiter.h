// Admits events at a rate, with bursts.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "agent/async/clock.h"

namespace mayfly::agent {

class RateLimiter {
 public:
  RateLimiter() = default;
  /// As many events as the rate allows in `burst` may come at once.
  explicit RateLimiter(std::chrono::seconds burst) : burst_(burst) {}

  bool admit(std::uint64_t per_second, Clock::time_point now = Clock::now()) {
    constexpr Clock::duration kSecond = std::chrono::seconds(1);
    const Clock::time_point next =
        std::max(busy_until_, now) + kSecond / static_cast<Clock::rep>(per_second);
    if (next > now + burst_) {
      return false;
    }
    busy_until_ = next;
    return true;
  }

 private:
  std::chrono::seconds burst_{1};
  /// When the admitted events would end if they were spaced evenly.
  Clock::time_point busy_until_;
};

}  // namespace mayfly::agent
