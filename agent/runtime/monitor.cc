#include "agent/runtime/monitor.h"

#include <algorithm>
#include <bit>

#include "agent/async/time_slice.h"
#include "base/error.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kShortestInterval = 10ms;
constexpr Clock::duration kLongestIntervalIfActive = 1s;
constexpr Clock::duration kLongestInterval = 1min;
/// Measuring and growing are both at least this much slower in the emulated host.
constexpr int kEmulatedSlowdown = 8;

/// Idle VMs are measured in turn, one in this time.
constexpr Clock::duration kTimePerIdleVm = 60ms;
constexpr int kActiveCpuPercent = 2;

/// An idle VM that wakes by itself needs enough of the CPU to be seen as active.
constexpr std::size_t kMostIdleRivals = 16;

/// For the kernel, the agent, and the page cache that running guests need.
std::uint64_t kept_for_host(const HostMemory& host) {
  return std::max(128 * base::kMiB, host.total_bytes / 32);
}

}  // namespace

Monitor::Monitor(const Spawner& spawner, Admission& admission, Pressure& pressure, bool is_emulated)
    : spawner_(spawner), admission_(admission), pressure_(pressure), is_emulated_(is_emulated) {
  read_host();
}

Task<> Monitor::run() {
  Clock::time_point idle_turn_at = Clock::now();
  Clock::time_point had_vms_at = Clock::now();
  while (true) {
    co_await admission_.until_measurement_is_due();
    const Clock::time_point began = Clock::now();
    co_await measure_next(admission_.active(), admission_.active().size());
    HostMemory host = read_host();
    pressure_.relieve();
    const Clock::duration spent = Clock::now() - began;

    const std::uint64_t unexplained = most_unexplained_ - least_unexplained_;
    if (unexplained > std::max(room() / 4, admission_.budget() / 32)) {
      co_await measure_next(admission_.all(), admission_.all().size());
      least_unexplained_ = INT64_MAX;
      most_unexplained_ = INT64_MIN;
      host = read_host();
      pressure_.relieve();
    } else if (const auto due = (began - idle_turn_at) / kTimePerIdleVm; due > 0) {
      idle_turn_at = began;
      co_await measure_next(admission_.all(), std::min<std::size_t>(due, admission_.all().size()));
    }
    // Starting again takes an early round, which calls that follow each other are spared.
    had_vms_at = admission_.all().empty() ? had_vms_at : began;
    if (began < had_vms_at + kLongestInterval) {
      // The loop has other work, however many VMs are active.
      admission_.measure_within(std::max(time_to_next_round(host), 4 * spent));
    }
  }
}

/// Each goes to the back of the list, so accounts may come and go between the loop's turns.
Task<> Monitor::measure_next(Account::List& accounts, std::size_t count) {
  TimeSlice slice;
  for (std::size_t done = 0; done < count && !accounts.empty(); ++done) {
    accounts.splice(accounts.end(), accounts, accounts.begin());
    measure(*accounts.back());
    co_await slice.pause_if_due();
  }
}

void Monitor::measure(Account& account) {
  if (account.process == nullptr) {
    return;
  }
  try {
    const std::chrono::nanoseconds cpu_time = account.process->cpu_time();
    admission_.set_used(account, std::max(account.process->memory_bytes(), kKernelBytesPerVm));
    const Clock::duration idle_cpu_time =
        (Clock::now() - account.measured_at) * kActiveCpuPercent / 100;
    if (cpu_time - account.cpu_time > idle_cpu_time || account.has_outgrown_grant()) {
      admission_.note_activity(account);
    }
    account.cpu_time = cpu_time;
    account.measured_at = Clock::now();
  } catch (const base::Error&) {
    // It has just ended, or the agent is out of descriptors. The last figures stand.
  }
  admission_.age(account);
  set_weight(account);
}

void Monitor::set_weight(Account& account) const {
  if (account.process == nullptr) {
    return;
  }
  const TenantAccounts& tenant = *account.tenant;
  std::size_t rivals = 1;
  if (admission_.is_shared() && !tenant.name.empty()) {
    rivals = std::max(tenant.active, account.is_active ? 1 : std::min(tenant.vms, kMostIdleRivals));
  }
  // With a power of two, few VMs that come or go cause a write.
  const unsigned weight = std::max<unsigned>(1, VmmProcess::kFullWeight / std::bit_floor(rivals));
  if (weight != (account.weight == 0 ? VmmProcess::kFullWeight : account.weight)) {
    account.weight = weight;
    account.process->set_weight(weight);
  }
}

HostMemory Monitor::read_host() {
  const HostMemory host = spawner_.host_memory();
  const std::uint64_t reachable =
      std::min(host.total_bytes, admission_.used() + host.available_bytes);
  admission_.set_capacity(reachable - std::min(reachable, kept_for_host(host)));
  const auto unexplained = static_cast<std::int64_t>(host.anonymous_bytes - admission_.used());
  least_unexplained_ = std::min(least_unexplained_, unexplained);
  most_unexplained_ = std::max(most_unexplained_, unexplained);
  return host;
}

std::uint64_t Monitor::room() const {
  return admission_.limit() - std::min(admission_.used(), admission_.limit());
}

/// The time in which guests could take half of the room that is left.
Clock::duration Monitor::time_to_next_round(const HostMemory& host) const {
  const int slowdown = is_emulated_ ? kEmulatedSlowdown : 1;
  const Clock::duration shortest = kShortestInterval * slowdown;
  if (admission_.is_short()) {
    return shortest;
  }
  const std::chrono::milliseconds time(500 * slowdown * room() / host.growth_per_second);
  return std::clamp<Clock::duration>(
      std::min<std::chrono::milliseconds>(time, 1h), shortest,
      admission_.active().empty() ? kLongestInterval : kLongestIntervalIfActive);
}

}  // namespace mayfly::agent
