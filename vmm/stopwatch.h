// Splits the time of a request into named phases.
#pragma once

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "protocol/control.h"

namespace mayfly::vmm {

class Stopwatch {
 public:
  /// Gives the time since the last lap to `phase`.
  void lap(std::string phase) {
    const auto began = std::exchange(last_, Clock::now());
    phases_.push_back(
        {std::move(phase), std::chrono::round<std::chrono::microseconds>(last_ - began)});
  }

  const std::vector<protocol::control::Phase>& phases() const { return phases_; }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point last_ = Clock::now();
  std::vector<protocol::control::Phase> phases_;
};

}  // namespace mayfly::vmm
