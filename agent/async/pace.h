// Admits events at a rate, with bursts.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace mayfly::agent {

class Pace {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// That long's worth of events may come at once.
  Pace() = default;
  explicit Pace(std::chrono::seconds burst) : burst_(burst) {}

  bool admit(std::uint64_t per_second, Time now = Time::clock::now()) {
    constexpr Time::duration kSecond = std::chrono::seconds(1);
    const Time paid_at = std::max(busy_until_, now) + kSecond / static_cast<Time::rep>(per_second);
    if (paid_at > now + burst_) {
      return false;
    }
    busy_until_ = paid_at;
    return true;
  }

 private:
  std::chrono::seconds burst_{1};
  /// When the events so far will have been paid for.
  Time busy_until_;
};

}  // namespace mayfly::agent
