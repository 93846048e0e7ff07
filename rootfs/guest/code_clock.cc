#include "rootfs/guest/code_clock.h"

#include <algorithm>
#include <mutex>
#include <optional>

namespace mayfly::rootfs {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr milliseconds kLongestWait = std::chrono::years(100);

/// A deadline comes no nearer while the clock stands, so a close one would have its thread spin.
constexpr auto kShortestWaitWhileStopped = 100ms;

constinit std::mutex mutex;
constinit steady_clock::duration time_stood{};
constinit std::optional<CodeClock::Time> stopped_at;

bool is_stopped() {
  const std::scoped_lock lock(mutex);
  return stopped_at.has_value();
}

}  // namespace

CodeClock::Time CodeClock::now() {
  const std::scoped_lock lock(mutex);
  return stopped_at.value_or(steady_clock::now() - time_stood);
}

CodeClock::Time CodeClock::after(milliseconds wait) { return now() + std::min(wait, kLongestWait); }

void CodeClock::stop() {
  const std::scoped_lock lock(mutex);
  stopped_at = stopped_at.value_or(steady_clock::now() - time_stood);
}

void CodeClock::resume() {
  const std::scoped_lock lock(mutex);
  if (stopped_at) {
    time_stood = steady_clock::now() - *stopped_at;
    stopped_at.reset();
  }
}

void CodeClock::set_back(milliseconds time) {
  const std::scoped_lock lock(mutex);
  const milliseconds step = std::min<milliseconds>(time, std::chrono::days(1));
  time_stood += step;
  if (stopped_at) {
    *stopped_at -= step;
  }
}

void poll_until(CodeClock::Time deadline, std::span<pollfd> polled) {
  const auto wait = std::chrono::ceil<milliseconds>(deadline - CodeClock::now());
  const milliseconds least = is_stopped() ? kShortestWaitWhileStopped : 0ms;
  ::poll(polled.data(), polled.size(), std::clamp<milliseconds>(wait, least, 1h).count());
}

}  // namespace mayfly::rootfs
