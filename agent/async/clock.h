// The agent's only source of time, which tests can replace.
#pragma once

#include <chrono>

#include "base/time.h"

namespace mayfly::agent {

struct Clock : std::chrono::steady_clock {
  /// Takes the place of the system's clocks.
  class Source {
   public:
    virtual ~Source() = default;
    virtual time_point now() const = 0;
    virtual base::WallTime wall() const = 0;
    /// How long the loop should really sleep for its next timer, which is due in `left`.
    virtual duration real_wait(duration left) = 0;
  };

  static time_point now();
  /// The time of day.
  static base::WallTime wall();

  /// Null restores the system's clocks. No timer may be waiting.
  static void set_source(Source* source);

  /// Makes the clock its own WaitTraits for Asio.
  static duration to_wait_duration(duration left);
};

}  // namespace mayfly::agent
