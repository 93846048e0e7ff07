#include "agent/sandbox/lifecycle.h"

#include <algorithm>

namespace mayfly::agent {
namespace {

constexpr int kMeasurementsPerLimit = 5;
constexpr int kIdleCpuPercent = 2;
/// An idle kernel still asks for a neighbour or a router now and then.
constexpr std::uint64_t kIdleFrames = 2;

Due earlier(const Due& one, const Due& other) { return other.at < one.at ? other : one; }

}  // namespace

std::optional<Due> deletion_of(const Lifecycle& lifecycle, const SandboxTimes& times) {
  if (lifecycle.persistent) {
    return std::nullopt;
  }
  const Due too_old{times.created_at + lifecycle.max_lifetime, "it reached max_lifetime_seconds"};
  const Due unused{times.used_at + lifecycle.ttl.value_or(Lifecycle::kKeptFor),
                   lifecycle.ttl ? "it was idle for ttl_seconds" : "it was not used for 7 days"};
  return times.has_open_request ? too_old : earlier(too_old, unused);
}

std::optional<Due> pause_of(const Lifecycle& lifecycle, const SandboxTimes& times,
                            std::chrono::seconds idle_limit) {
  if (!lifecycle.pauses_when_idle() || times.has_open_request) {
    return std::nullopt;
  }
  return earlier({std::max(times.used_at, times.busy_at) + idle_limit, "it was idle"},
                 {times.used_at + Lifecycle::kBusyFor, "it had no request for 24 hours"});
}

std::optional<base::WallTime> measurement_of(const Lifecycle& lifecycle, const SandboxTimes& times,
                                             base::WallTime last, std::chrono::seconds idle_limit,
                                             std::optional<std::chrono::seconds> agent_idle_limit) {
  // A measurement wakes the VMM, so it is made only as often as something depends on it.
  if (times.has_open_request || (!lifecycle.pauses_when_idle() && !agent_idle_limit)) {
    return std::nullopt;
  }
  const std::chrono::milliseconds limit =
      lifecycle.pauses_when_idle() ? std::min(idle_limit, agent_idle_limit.value_or(idle_limit))
                                   : *agent_idle_limit;
  const base::WallTime latest = std::max(times.used_at, last);
  const base::WallTime next = latest + limit / kMeasurementsPerLimit;
  const auto pause = pause_of(lifecycle, times, idle_limit);
  return pause && pause->at > latest ? std::min(next, pause->at) : next;
}

std::optional<Due> deletion_without_host(Lifecycle lifecycle, base::WallTime created_at,
                                         base::WallTime missed_since) {
  if (lifecycle.ttl < Lifecycle::kKeptFor) {
    lifecycle.ttl.reset();
  }
  return deletion_of(lifecycle, {.created_at = created_at, .used_at = missed_since});
}

bool was_busy(const GuestActivity& before, const GuestActivity& after) {
  const auto idle_cpu_time = (after.measured_at - before.measured_at) * kIdleCpuPercent / 100;
  return after.cpu_time - before.cpu_time > idle_cpu_time ||
         after.disk_bytes != before.disk_bytes ||
         after.network_frames - before.network_frames > kIdleFrames;
}

}  // namespace mayfly::agent
