#include "agent/sandbox/expiry_timer.h"

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/net/listener.h"

namespace mayfly::agent {

SandboxTimes ExpiryTimer::times() const {
  return {record_.created_at, record_.used_at, busy_at_, open_requests_ > 0};
}

/// A busy guest also keeps an idle agent from stopping.
std::optional<base::WallTime> ExpiryTimer::next_measurement() const {
  if (record_.status != SandboxStatus::kRunning) {
    return std::nullopt;
  }
  return measurement_of(record_.lifecycle, times(), activity_.measured_at, config_.idle_pause,
                        config_.idle_timeout);
}

void ExpiryTimer::reschedule() {
  std::optional<base::WallTime> next = next_measurement();
  if (const auto deletion = deletion_of(record_.lifecycle, times())) {
    next = std::min(deletion->at, next.value_or(deletion->at));
  }
  if (is_over()) {
    deadline_.set({});
  } else if (next) {
    deadline_.set(*next - Clock::wall());
  } else {
    deadline_.clear();
  }
}

Task<> ExpiryTimer::run(std::function<Task<>()> check) {
  constexpr std::chrono::seconds kRetryInterval{5};
  while (!is_over()) {
    reschedule();
    co_await deadline_.passed();
    if (is_stopped_) {
      break;
    }
    const Failure failure = co_await failure_of(check());
    if (failure) {
      co_await sleep_for(kRetryInterval);
      log_warning(failure->what());
    }
  }
}

void ExpiryTimer::stop() {
  is_stopped_ = true;
  reschedule();
}

std::optional<Due> ExpiryTimer::due_deletion() const {
  const auto due = deletion_of(record_.lifecycle, times());
  const bool is_due = due && due->at <= Clock::wall() && record_.status != SandboxStatus::kDeleted;
  return is_due ? due : std::nullopt;
}

Task<std::optional<Due>> ExpiryTimer::due_pause(std::shared_ptr<Vm> vm) {
  if (const auto next = next_measurement(); !next || *next > Clock::wall()) {
    co_return std::nullopt;
  }
  // The first measurement after a request is only a baseline. So what a request leaves to be done,
  // such as writing its files back, does not count as work.
  const GuestActivity before = activity_;
  activity_ = co_await vm->activity();
  if (before.measured_at > record_.used_at && was_busy(before, activity_)) {
    busy_at_ = activity_.measured_at;
    note_activity();
  } else if (vm->is_disk_full()) {
    // An agent that stopped now could not save it.
    note_activity();
  }
  const auto due = pause_of(record_.lifecycle, times(), config_.idle_pause);
  const bool is_due = due && std::max(due->at, no_pause_before_) <= Clock::wall();
  co_return is_due ? due : std::nullopt;
}

void ExpiryTimer::postpone_pause(const base::Error& error) {
  no_pause_before_ = Clock::wall() + config_.idle_pause;
  // The disk may be full. An agent that stopped now could not save the sandbox either.
  if (error.kind() == base::ErrorKind::kSystem) {
    note_activity();
  }
  log_warning(fmt::format("cannot pause the idle {}: {}", record_.id, error.what()));
}

}  // namespace mayfly::agent
