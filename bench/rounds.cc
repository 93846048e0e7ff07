#include "bench/rounds.h"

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

void show_progress(std::string_view text) { api::cli::show_status(text); }

}  // namespace mayfly::bench
