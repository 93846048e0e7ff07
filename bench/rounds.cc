#include "bench/rounds.h"

#include <atomic>
#include <future>

#include <fmt/core.h>

#include "api/cli/output.h"

namespace mayfly::bench {

void interleave(const std::vector<Contender>& contenders, unsigned rounds,
                const std::function<void()>& settle, Results& results, const char* unit) {
  const auto take = [&](const Contender& contender) {
    settle();
    return contender.measure();
  };
  show_progress("warming up");
  for (const Contender& contender : contenders) {
    take(contender);
  }
  for (unsigned round = 0; round < rounds; ++round) {
    if (round % (rounds / 10 + 1) == 0) {
      show_progress(fmt::format("round {} of {}", round + 1, rounds));
    }
    for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
      const Contender& contender = contenders[(round + turn) % contenders.size()];
      results.add(contender.name, take(contender), unit);
    }
  }
}

std::vector<double> keep_calling(const std::vector<Caller>& callers, Clock::duration length,
                                 Clock::duration interval) {
  const auto began = Clock::now();
  std::atomic<unsigned> started = 0;
  const auto work = [&](const Caller& call) {
    std::vector<double> times;
    while (true) {
      const auto due = interval.count() == 0 ? Clock::now() : began + started++ * interval;
      if (due >= began + length) {
        return times;
      }
      pause_until(due);
      const double late = milliseconds(Clock::now() - due);
      times.push_back(late + call().value);
    }
  };
  std::vector<std::future<std::vector<double>>> threads;
  for (const Caller& caller : callers) {
    threads.push_back(std::async(std::launch::async, work, std::cref(caller)));
  }
  std::vector<double> times;
  for (auto& thread : threads) {
    std::ranges::copy(thread.get(), std::back_inserter(times));
  }
  return times;
}

void show_progress(std::string_view text) { api::cli::show_status(text); }

}  // namespace mayfly::bench
