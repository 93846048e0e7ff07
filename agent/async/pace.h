// Admits events at a rate. A second's worth may come at once.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace mayfly::agent {

class Pace {
 public:
  using Time = std::chrono::steady_clock::time_point;

  bool admit(std::uint64_t per_second, Time now = Time::clock::now()) {
    constexpr Time::duration kSecond = std::chrono::seconds(1);
    const Time paid_at =
        std::max(busy_until_, now) + kSecond / static_cast<std::int64_t>(per_second);
    if (paid_at > now + kSecond) {
      return false;
    }
    busy_until_ = paid_at;
    return true;
  }

 private:
  /// When the events so far will have been paid for.
  Time busy_until_;
};

}  // namespace mayfly::agent
