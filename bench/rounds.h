// Takes samples in turns, so that whatever disturbs the host falls on every contender alike.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/waiting.h"

namespace mayfly::bench {

struct Contender {
  std::string name;
  std::function<Sample()> measure;
};

/// A first round warms the caches, and is not recorded. Each round starts one contender further on,
/// and `settle` comes before every sample.
void interleave(const std::vector<Contender>& contenders, unsigned rounds,
                const std::function<void()>& settle, Results& results, const char* unit = "ms");

using Caller = std::function<Sample()>;

/// Each caller has a thread. They start a call every `interval`, or with none as fast as they can.
/// Returns the calls' times, which count any wait for a free caller.
std::vector<double> keep_calling(const std::vector<Caller>& callers, Clock::duration length,
                                 Clock::duration interval);

/// Says what is being done. It is never called while a sample is taken.
void show_progress(std::string_view text);

}  // namespace mayfly::bench
