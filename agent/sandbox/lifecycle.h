// When a sandbox is paused or deleted without being asked, as functions of times alone.
#pragma once

#include <chrono>
#include <optional>

#include "agent/runtime/vm.h"
#include "base/time.h"

namespace mayfly::agent {

struct Lifecycle {
  static constexpr std::chrono::seconds kLongest{10 * 365 * 24 * 3600};
  /// Without a ttl, how long after its last use a sandbox is deleted.
  static constexpr std::chrono::seconds kKeptFor = std::chrono::days(7);
  /// Without a ttl, how long after its last use a sandbox is paused although its guest is busy.
  static constexpr std::chrono::seconds kBusyFor = std::chrono::hours(24);

  /// Only if its owner has stated one. The sandbox then runs until it is deleted.
  std::optional<std::chrono::seconds> ttl;
  std::chrono::seconds max_lifetime = kLongest;
  bool persistent = false;

  bool pauses_when_idle() const { return !ttl && !persistent; }
};

struct SandboxTimes {
  base::WallTime created_at;
  /// When a request last began or ended.
  base::WallTime used_at;
  /// When its guest was last found busy.
  base::WallTime busy_at;
  bool has_open_request = false;
};

struct Due {
  base::WallTime at;
  /// For the audit log.
  const char* reason = "";
};

/// These three return nothing if the time never comes, as long as `times` stay as they are.
std::optional<Due> deletion_of(const Lifecycle& lifecycle, const SandboxTimes& times);
std::optional<Due> pause_of(const Lifecycle& lifecycle, const SandboxTimes& times,
                            std::chrono::seconds idle_limit);
/// When to look again at whether a running guest is busy. `agent_idle_limit` is how long an idle
/// agent waits before it stops.
std::optional<base::WallTime> measurement_of(const Lifecycle& lifecycle, const SandboxTimes& times,
                                             base::WallTime last, std::chrono::seconds idle_limit,
                                             std::optional<std::chrono::seconds> agent_idle_limit);

/// For a sandbox whose host has left the fleet, and may be serving it all the same.
std::optional<Due> deletion_without_host(Lifecycle lifecycle, base::WallTime created_at,
                                         base::WallTime missed_since);

/// Whether the guest did more between the two than an idle Linux does.
bool was_busy(const GuestActivity& before, const GuestActivity& after);

}  // namespace mayfly::agent
