// The part of a sandbox's state machine that counts its uses and ends it when its time is up.

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/log.h"
#include "agent/sandboxes/sandbox.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using enum SandboxStatus;

/// How long to leave an expired sandbox whose record could not be removed.
constexpr auto kExpiryRetryInterval = 5s;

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
  const auto idle = std::chrono::floor<std::chrono::seconds>(base::wall_time() - record_.used_at);
  return uses_ > 0 ? 0s : std::max(idle, 0s);
}

Task<> Sandbox::update(const Caller& caller, std::function<void(Lifecycle&)> change) {
  return amend(
      caller, "sandbox.update", [change = std::move(change)](SandboxRecord& next, base::Json&) {
        change(next.lifecycle);
        if (!next.lifecycle.persistent &&
            next.created_at + next.lifecycle.max_lifetime <= base::wall_time()) {
          base::fail(
              ErrorKind::kConflict,
              "that would end the sandbox at once: it is older than a max_lifetime_seconds of {}",
              next.lifecycle.max_lifetime.count());
        }
      });
}

std::optional<base::WallTime> Sandbox::end_of_life() const {
  const auto& [ttl, max_lifetime, persistent] = record_.lifecycle;
  const base::WallTime latest = record_.created_at + max_lifetime;
  if (persistent) {
    return std::nullopt;
  }
  return uses_ > 0 ? latest : std::min(latest, record_.used_at + ttl);
}

void Sandbox::note_use() {
  record_.used_at = base::wall_time();
  reschedule();
}

void Sandbox::reschedule() {
  if (record_.status == kDeleted) {
    expiry_.set({});
  } else if (const auto end = end_of_life()) {
    expiry_.set(*end - base::wall_time());
  } else {
    expiry_.clear();
  }
}

Task<> Sandbox::await_end_of_life() {
  reschedule();
  while (record_.status != kDeleted) {
    co_await expiry_.passed();
    const auto failure = co_await failure_of(in_turn(do_expire()));
    if (failure) {
      co_await sleep_for(kExpiryRetryInterval);
      log_warning(failure->what());
    }
  }
}

Task<> Sandbox::do_expire() {
  const auto end = end_of_life();
  if (record_.status != kDeleted && end && *end <= base::wall_time()) {
    const bool too_old = *end == record_.created_at + record_.lifecycle.max_lifetime;
    const Caller caller = nobody();
    co_await do_remove(caller,
                       too_old ? "it reached max_lifetime_seconds" : "it was idle for ttl_seconds");
  }
  reschedule();
}

}  // namespace mayfly::agent
