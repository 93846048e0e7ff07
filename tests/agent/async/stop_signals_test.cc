#include "agent/async/stop_signals.h"

#include <csignal>

#include <gtest/gtest.h>

namespace mayfly::agent {
namespace {

/// Of what `signals` has been sent so far.
Task<> note_outcome(StopSignals& signals, bool& is_asked, bool& is_insisted) {
  is_asked = co_await within(std::chrono::milliseconds(100), signals.until_asked());
  is_insisted = co_await within(std::chrono::milliseconds(100), signals.until_insisted());
}

Task<> raise_all(std::vector<int> numbers, bool& is_asked, bool& is_insisted) {
  StopSignals signals;
  for (const int number : numbers) {
    std::raise(number);
  }
  co_await note_outcome(signals, is_asked, is_insisted);
}

/// Whether they ask for a stop, and whether they insist on it.
std::pair<bool, bool> outcome_of(std::vector<int> numbers, sighandler_t on_hang_up = SIG_DFL) {
  const sighandler_t before = std::signal(SIGHUP, on_hang_up);
  std::pair<bool, bool> outcome;
  run_loop(raise_all(std::move(numbers), outcome.first, outcome.second));
  std::signal(SIGHUP, before);
  return outcome;
}

TEST(Signals, AHangUpAsksForAStopAndNeverCutsOneShort) {
  EXPECT_EQ(outcome_of({SIGHUP}), std::pair(true, false));
  EXPECT_EQ(outcome_of({SIGHUP, SIGHUP, SIGTERM, SIGHUP}), std::pair(true, false));
}

TEST(Signals, ASecondInterruptCutsAStopShort) {
  EXPECT_EQ(outcome_of({SIGTERM, SIGINT}), std::pair(true, true));
}

TEST(Signals, AHangUpIsIgnoredUnderNohup) {
  EXPECT_EQ(outcome_of({SIGHUP}, SIG_IGN), std::pair(false, false));
}

}  // namespace
}  // namespace mayfly::agent
