// Blocking waits, each of which ends at a time limit or at Ctrl-C, and the clock that times them.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "bench/report.h"

namespace mayfly::bench {

using Clock = std::chrono::steady_clock;

double milliseconds(Clock::duration time);

/// From now on SIGINT and SIGTERM make every wait throw, so that destructors clean up.
void catch_interruptions();

/// Returns whether `fd` is readable, and not only `other`.
bool await_readable(const base::Fd& fd, const base::Fd& other = {},
                    std::chrono::milliseconds limit = std::chrono::minutes(20));
/// With a time that has passed, it only throws if there was an interruption.
void pause_until(Clock::time_point time);

/// Watches the host for that long. One CPU that is always busy is 100.
double busy_percent(Clock::duration window);

/// Waits, for a few seconds at most, until the host's CPUs have nothing to do. Returns since when.
Clock::time_point await_quiet();

/// A socket or a pipe.
class Wire {
 public:
  explicit Wire(base::Fd fd) : fd_(std::move(fd)) {}

  void write(std::string_view bytes) const;

  /// Whatever comes next. Empty at the end of the stream.
  std::string read();
  /// Up to and with `end`. At the end of the stream it throws, and quotes what did come.
  std::string read_through(std::string_view end);

  const base::Fd& fd() const { return fd_; }

 private:
  base::Fd fd_;
  std::string unread_;
};

/// Times a sample, phase by phase.
class Laps {
 public:
  /// Gives the time since the last lap to `phase`.
  void lap(std::string phase);

  Sample sample;

 private:
  Clock::time_point last_ = Clock::now();
};

/// Puts `parts` before a phase, which keeps what they leave of its time.
void split_phase(Sample& sample, std::string_view phase, const NamedValues& parts);

/// The page faults of a process so far, and its VM exits if KVM's debugfs can be read.
NamedValues counts_of(pid_t vmm);

}  // namespace mayfly::bench
