// The part of a sandbox's state machine that only a fleet uses. agent/fleet/roaming.h has the
// rules.

#include <nlohmann/json.hpp>

#include "agent/fleet/fleet.h"
#include "agent/sandbox/sandbox.h"

namespace mayfly::agent {

HostName Sandbox::host() const {
  if (elsewhere_ || !services_.fleet) {
    return elsewhere_.value_or(HostName());
  }
  return {services_.fleet->id(), services_.fleet->name()};
}

bool Sandbox::is_stranded() const {
  return elsewhere_ && record_.status == SandboxStatus::kRunning &&
         !services_.fleet->member(elsewhere_->id);
}

bool Sandbox::is_published() const { return published_in_ == services_.fleet->joins(); }

void Sandbox::require_fleet() const {
  if (services_.fleet) {
    services_.fleet->registry().require_connected();
  }
}

Task<> Sandbox::settle_with_fleet() { return in_turn(do_settle()); }

Task<> Sandbox::publish_save() {
  published_in_ = 0;
  return settle_with_fleet();
}

Task<> Sandbox::expire_without_host() {
  if (services_.fleet->member(host().id)) {
    host_missed_since_.reset();
    co_return;
  }
  host_missed_since_ = host_missed_since_.value_or(Clock::wall());
  const auto due =
      deletion_without_host(record_.lifecycle, record_.created_at, *host_missed_since_);
  if (due && due->at <= Clock::wall()) {
    const Caller caller = nobody();
    co_await remove(caller, due->reason);
  }
}

Task<> Sandbox::do_settle() {
  fleet::Fleet& fleet = *services_.fleet;
  if (record_.status == SandboxStatus::kDeleted) {
    co_return;
  }
  // A transaction whose answer was lost may yet show.
  if (fleet.owner_of(record_.id) != fleet.id()) {
    co_await fleet.registry().catch_up();
  }
  const std::string owner = fleet.owner_of(record_.id);
  if (owner == fleet.id() || (owner.empty() && !fleet.has_moved_in())) {
    co_await publish();
    co_return;
  }
  const Caller caller = nobody();
  const std::string reason =
      owner.empty() ? "it was deleted through another host" : "it has moved to another host";
  co_await drop(caller, "sandbox.leave", reason);
}

Task<> Sandbox::claim() {
  require_fleet();
  co_await services_.bring(record_.chain->stack);
  SandboxRecord running = record_;
  running.status = SandboxStatus::kRunning;
  // Naming a new one's files can wait until it has started.
  if (record_.status == SandboxStatus::kStarting) {
    running.last_save.reset();
  }
  published_in_ = 0;
  const bool is_new =
      record_.status == SandboxStatus::kStarting || !services_.fleet->has_moved_in();
  co_await services_.fleet->publish(std::move(running), secrets(), is_new);
}

Task<> Sandbox::publish() {
  if (!services_.fleet || is_published()) {
    co_return;
  }
  const std::uint64_t joins = services_.fleet->joins();
  try {
    co_await services_.fleet->publish(record_, secrets(), !services_.fleet->has_moved_in());
  } catch (const base::Error& error) {
    base::fail(error.kind(),
               "the sandbox is {} on this host, but the others cannot be told yet: {}",
               name_of(record_.status), error.what());
  }
  published_in_ = joins;
}

}  // namespace mayfly::agent
