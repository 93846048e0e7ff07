// The part of a sandbox's state machine that counts its uses, and pauses or ends it when its time
// is up. lifecycle.h has the rules.

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/net/listener.h"
#include "agent/sandbox/sandbox.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using enum SandboxStatus;

/// How long to leave an expired sandbox whose record could not be removed.
constexpr auto kExpiryRetryInterval = 5s;

constexpr int kMeasurementsPerLimit = 5;

}  // namespace

Sandbox::Use::Use(std::shared_ptr<Sandbox> sandbox) : sandbox_(std::move(sandbox)) {
  if (sandbox_->uses_ >= kMaxUses) {
    base::fail(ErrorKind::kOverLimit, "the sandbox already serves {} requests. Try again",
               kMaxUses);
  }
  ++sandbox_->uses_;
  sandbox_->note_use();
}

Sandbox::Use::~Use() {
  if (sandbox_) {
    --sandbox_->uses_;
    sandbox_->note_use();
  }
}

std::chrono::seconds Sandbox::idle_time() const {
  const auto idle = std::chrono::floor<std::chrono::seconds>(Clock::wall() - record_.used_at);
  return uses_ > 0 ? 0s : std::max(idle, 0s);
}

Task<> Sandbox::update(const Caller& caller, std::function<void(Lifecycle&)> change) {
  return amend(
      caller, "sandbox.update", [change = std::move(change)](SandboxRecord& next, base::Json&) {
        change(next.lifecycle);
        if (!next.lifecycle.persistent &&
            next.created_at + next.lifecycle.max_lifetime <= Clock::wall()) {
          base::fail(
              ErrorKind::kConflict,
              "that would end the sandbox at once: it is older than a max_lifetime_seconds of {}",
              next.lifecycle.max_lifetime.count());
        }
      });
}

SandboxTimes Sandbox::times() const {
  return {record_.created_at, record_.used_at, busy_at_, uses_ > 0};
}

/// Every guest is measured, since one that is busy also keeps an idle agent from stopping.
std::optional<base::WallTime> Sandbox::next_measurement() const {
  if (record_.status != kRunning || uses_ > 0) {
    return std::nullopt;
  }
  const Config& config = services_.config;
  const std::chrono::milliseconds limit =
      std::min(config.idle_pause, config.idle_timeout.value_or(config.idle_pause));
  const base::WallTime latest = std::max(record_.used_at, activity_.measured_at);
  const base::WallTime next = latest + limit / kMeasurementsPerLimit;
  const auto pause = pause_of(record_.lifecycle, times(), config.idle_pause);
  return pause && pause->at > latest ? std::min(next, pause->at) : next;
}

void Sandbox::note_use() {
  record_.used_at = Clock::wall();
  reschedule();
}

void Sandbox::reschedule() {
  std::optional<base::WallTime> next = next_measurement();
  if (const auto deletion = deletion_of(record_.lifecycle, times())) {
    next = std::min(deletion->at, next.value_or(deletion->at));
  }
  if (record_.status == kDeleted) {
    expiry_.set({});
  } else if (next) {
    expiry_.set(*next - Clock::wall());
  } else {
    expiry_.clear();
  }
}

Task<> Sandbox::keep_time() {
  reschedule();
  while (record_.status != kDeleted) {
    co_await expiry_.passed();
    const auto failure = co_await failure_of(in_turn(do_keep_time()));
    if (failure) {
      co_await sleep_for(kExpiryRetryInterval);
      log_warning(failure->what());
    }
  }
}

Task<> Sandbox::do_keep_time() {
  const auto deletion = deletion_of(record_.lifecycle, times());
  const auto measurement = next_measurement();
  if (record_.status != kDeleted && deletion && deletion->at <= Clock::wall()) {
    const Caller caller = nobody();
    co_await do_remove(caller, deletion->reason);
  } else if (measurement && *measurement <= Clock::wall()) {
    co_await measure_guest();
    const auto pause = pause_of(record_.lifecycle, times(), services_.config.idle_pause);
    if (pause && std::max(pause->at, no_pause_before_) <= Clock::wall()) {
      co_await pause_unasked(pause->reason);
    }
  }
  reschedule();
}

/// The first measurement after a request is only a baseline. So what a request leaves to be done,
/// such as writing its files back, does not count as work.
Task<> Sandbox::measure_guest() {
  const GuestActivity before = activity_;
  activity_ = co_await vm_->activity();
  if (before.measured_at > record_.used_at && was_busy(before, activity_)) {
    busy_at_ = activity_.measured_at;
    note_activity();
  } else if (vm_->is_disk_full()) {
    // An agent that stopped now could not save it.
    note_activity();
  }
}

/// One that cannot be paused runs on, within its tenant's allowance.
Task<> Sandbox::pause_unasked(std::string reason) {
  const Caller caller = nobody();
  try {
    check_room_to_save();
    // It could not be resumed while etcd is out of reach.
    require_fleet();
    co_await save_and_end(caller, std::move(reason));
  } catch (const base::Error& error) {
    no_pause_before_ = Clock::wall() + services_.config.idle_pause;
    // As on a full disk. An agent that stopped now could not save it either.
    if (error.kind() == ErrorKind::kSystem) {
      note_activity();
    }
    log_warning(fmt::format("cannot pause the idle {}: {}", record_.id, error.what()));
  }
}

}  // namespace mayfly::agent
