#include "agent/async/stall_detector.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "agent/async/log.h"

namespace mayfly::agent {
namespace {

using RealClock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// What the kernel has counted for this thread, which tells a busy turn from a blocked one.
struct ThreadUsage {
  RealClock::time_point measured_at;
  Milliseconds cpu_time{};
  long blocked = 0;
  long preempted = 0;
};

ThreadUsage thread_usage(RealClock::time_point now) {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return {now,
          std::chrono::seconds(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
              std::chrono::microseconds(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec),
          usage.ru_nvcsw, usage.ru_nivcsw};
}

class StallDetector {
 public:
  explicit StallDetector(std::chrono::nanoseconds limit) : limit_(limit) { begin_turn(); }

  const LoopTimes& times() const { return times_; }

  void begin_turn() {
    began_at_ = RealClock::now();
    // A slightly old reading will do, and spares most turns a system call.
    if (began_at_ - before_.measured_at > limit_ / 20) {
      before_ = thread_usage(began_at_);
    }
  }

  void end_turn() {
    const RealClock::time_point now = RealClock::now();
    const std::chrono::nanoseconds length = now - began_at_;
    times_.busy += length;
    times_.longest_turn = std::max(times_.longest_turn, length);
    times_.stalls += length > limit_ ? 1 : 0;
    if (length > limit_ && now >= quiet_until_) {
      quiet_until_ = now + std::chrono::seconds(1);
      const ThreadUsage after = thread_usage(now);
      log_warning(fmt::format(
          "the loop stalled for {:.0f} ms (on a CPU for {:.0f} ms, blocked {} times, preempted {} "
          "times)",
          Milliseconds(length).count(), (after.cpu_time - before_.cpu_time).count(),
          after.blocked - before_.blocked, after.preempted - before_.preempted));
    }
  }

 private:
  std::chrono::nanoseconds limit_;
  LoopTimes times_;
  RealClock::time_point began_at_;
  RealClock::time_point quiet_until_;
  ThreadUsage before_;
};

thread_local std::optional<StallDetector> stall_detector;

}  // namespace

void detect_stalls(std::chrono::nanoseconds limit) { stall_detector.emplace(limit); }

LoopTimes loop_times() { return stall_detector ? stall_detector->times() : LoopTimes(); }

int wait_between_turns(int epoll, epoll_event* events, int most, int timeout) {
  if (!stall_detector) {
    return ::epoll_wait(epoll, events, most, timeout);
  }
  stall_detector->end_turn();
  const int count = ::epoll_wait(epoll, events, most, timeout);
  stall_detector->begin_turn();
  return count;
}

}  // namespace mayfly::agent
