#include "agent/runtime/pressure.h"

#include <algorithm>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/runtime/pool.h"
#include "agent/runtime/vm.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

/// Pauses and spills write to one disk.
constexpr std::size_t kMaxJobs = 4;
/// A guest can draw its pause out, so after this long nothing is expected of it.
constexpr auto kPatienceWithPause = 10s;
constexpr auto kTimeBeforeRetry = 10s;
constexpr auto kTimeBetweenSearches = 250ms;

/// A VMM that is told to hold its guest has stopped it by then.
constexpr auto kTimeToStop = 2s;
/// The most that a VMM needs beside its guest's RAM and the page tables for that.
constexpr std::uint64_t kMostForVmm = 128 * base::kMiB;

/// What the VMs' use is brought down to. If other programs leave them very little, a grant no
/// longer fits between the marks.
std::uint64_t target_of(const Admission& admission) {
  const std::uint64_t ceiling = std::max(admission.hold_mark(), admission.headroom());
  return std::min(admission.reclaim_mark(), ceiling - admission.headroom());
}

Pausing pausing_of(const Account& account) {
  const bool may_try = !account.is_pausing && Clock::now() >= account.no_pause_before;
  return may_try ? account.vm->pausing() : Pausing::kNever;
}

/// Why its VMM cannot be left running, or null.
const char* misconduct_of(const Account& account, bool is_over_limit) {
  const std::uint64_t ram = account.vm->spec().memory_bytes;
  if (account.used > ram + ram / 16 + kMostForVmm) {
    return "mayfly-vmm took more memory than its VM can need";
  }
  if (is_over_limit && account.is_held && account.used > account.used_when_held + kMostForVmm) {
    return "mayfly-vmm went on taking memory after it was told to stop";
  }
  return nullptr;
}

}  // namespace

void Pressure::relieve() {
  const std::vector<Account*> held = extend_or_hold();
  admission_.admit_waiters();
  if (admission_.used() <= target_of(admission_) && !admission_.is_short()) {
    return;
  }
  if (pool_.size() > 0) {
    admission_.note_pool_dropped();
    pool_.shrink();
  }
  Freeing under_way = freeing();
  while (under_way.jobs < kMaxJobs &&
         admission_.used_by_tenants() > target_of(admission_) + under_way.bytes &&
         free_some(under_way.jobs > 0)) {
    under_way = freeing();
  }
  if (under_way.jobs == 0) {
    break_deadlock(held);
  }
  const bool may_get_room =
      under_way.jobs > 0 || admission_.used_by_tenants() <= target_of(admission_) ||
      std::ranges::any_of(admission_.active(),
                          [](const Account* each) { return each->may_overdraw && !each->is_held; });
  for (Account* account : held) {
    if (account->is_held) {
      account->vm->set_hold(may_get_room ? Hold::kWaiting : Hold::kStuck);
    }
  }
}

/// Returns the VMs that are held now, those that have waited longest first.
std::vector<Account*> Pressure::extend_or_hold() {
  std::vector<Account*> growing;
  for (Account* account : admission_.active()) {
    if (!account->is_held && !account->has_outgrown_grant()) {
      continue;
    }
    if (account->vm == nullptr) {
      // It is pooled or being restored, so no tenant's code is running in it.
      admission_.extend_grant(*account);
    } else {
      account->held_at = account->is_held ? account->held_at : Clock::now();
      growing.push_back(account);
    }
  }
  std::ranges::sort(growing, {}, &Account::held_at);
  std::vector<Account*> held;
  for (Account* account : growing) {
    if (Clock::now() < account->held_at + kTimeToStop) {
      account->used_when_held = account->used;
    }
    if (const char* reason = misconduct_of(*account, admission_.used() > admission_.limit())) {
      account->vm->end({base::ErrorKind::kGuestFailed, reason});
    } else if (admission_.has_room_for(*account->tenant)) {
      account->may_overdraw = false;
      extend(*account);
    } else {
      hold(*account);
      held.push_back(account);
    }
  }
  return held;
}

void Pressure::extend(Account& account) {
  admission_.extend_grant(account);
  admission_.set_held(account, false);
  account.vm->set_hold(Hold::kNone);
}

void Pressure::hold(Account& account) {
  if (!account.is_held) {
    ++counts_.holds;
    admission_.set_held(account, true);
    account.vm->set_hold(Hold::kWaiting);
  }
}

bool Pressure::can_overdraw(const Account& account) const {
  return admission_.used() + admission_.headroom() <=
         std::min(admission_.capacity(), admission_.limit() + account.vm->spec().memory_bytes);
}

/// If all grew a little in turn, none might finish. So the largest goes on until it stops growing.
void Pressure::break_deadlock(const std::vector<Account*>& held) {
  // Below the target it is only grants that fill the room, and those are soon used or lapse.
  if (held.empty() || (admission_.used_by_tenants() <= target_of(admission_) &&
                       Clock::now() < held.front()->held_at + Admission::kQuietAfter)) {
    return;
  }
  const auto chosen = std::ranges::find_if(admission_.active(), &Account::may_overdraw);
  Account& account = chosen != admission_.active().end()
                         ? **chosen
                         : **std::ranges::max_element(held, {}, &Account::used);
  if (account.is_held && can_overdraw(account)) {
    account.may_overdraw = true;
    extend(account);
  }
}

Pressure::Freeing Pressure::freeing() const {
  Freeing sum;
  for (const Account* account : admission_.active()) {
    // A guest that is held cannot get ready for its pause.
    if (account->is_pausing && !account->is_held &&
        Clock::now() < account->pausing_since + kPatienceWithPause) {
      sum = {sum.jobs + 1, sum.bytes + account->used};
    } else if (account->is_spilling) {
      sum = {sum.jobs + 1, sum.bytes + account->used - account->unspillable};
    }
  }
  return sum;
}

/// Begins one pause or spill, if there is one to be had.
bool Pressure::free_some(bool is_freeing) {
  if (Account* idle = least_recently_used(false)) {
    if (pausing_of(*idle) == Pausing::kWhenIdle) {
      begin_pause(*idle);
    } else {
      begin_spill(*idle);
    }
    return true;
  }
  if (!admission_.is_short() && admission_.used() <= admission_.hold_mark()) {
    return false;
  }
  if (Account* largest = largest_spillable()) {
    begin_spill(*largest);
    return true;
  }
  const bool is_last_resort = !is_freeing && admission_.is_short();
  if (Account* unused = is_last_resort ? least_recently_used(true) : nullptr) {
    begin_pause(*unused);
    return true;
  }
  return false;
}

bool Pressure::is_spillable(const Account& account) const {
  return account.vm != nullptr && !account.is_spilling && Clock::now() >= account.no_spill_before &&
         account.used >= account.unspillable + admission_.headroom() / 2;
}

Account* Pressure::largest_spillable() const {
  const auto rank = [&](const Account* account) {
    return std::pair(admission_.exceeds_share(*account->tenant),
                     account->used - account->unspillable);
  };
  Account* best = nullptr;
  for (Account* account : admission_.active()) {
    if (is_spillable(*account) &&
        (account->is_held || (rank(account).first && !account->is_pausing)) &&
        (best == nullptr || rank(account) > rank(best))) {
      best = account;
    }
  }
  return best;
}

Account* Pressure::least_recently_used(bool is_last_resort) {
  Clock::time_point& not_before = is_last_resort ? no_last_resort_before_ : no_search_before_;
  if (Clock::now() < not_before) {
    return nullptr;
  }
  const auto can_give = [&](const Account& account) {
    if (is_last_resort) {
      return pausing_of(account) != Pausing::kNever;
    }
    return !account.is_active &&
           (is_spillable(account) || pausing_of(account) == Pausing::kWhenIdle);
  };
  Account* best = nullptr;
  for (Account* account : admission_.all()) {
    if (account->vm != nullptr && admission_.exceeds_share(*account->tenant) &&
        (best == nullptr || account->requested_at < best->requested_at) && can_give(*account)) {
      best = account;
    }
  }
  if (best == nullptr) {
    not_before = Clock::now() + kTimeBetweenSearches;
  }
  return best;
}

void Pressure::begin_pause(Account& account) {
  account.is_pausing = true;
  account.pausing_since = Clock::now();
  admission_.note_activity(account);
  if (account.is_held) {
    // The guest has to run to freeze its processes.
    extend(account);
  }
  background_.start(pause(account.vm->shared_from_this()));
}

void Pressure::begin_spill(Account& account) {
  account.is_spilling = true;
  admission_.note_activity(account);
  background_.start(spill(account.vm->shared_from_this()));
}

Task<> Pressure::pause(std::shared_ptr<Vm> vm) {
  const Failure failure = co_await failure_of(vm->pause_sandbox());
  if (Account* account = vm->account()) {
    account->is_pausing = false;
    account->no_pause_before = Clock::now() + kTimeBeforeRetry;
    if (failure) {
      log_warning(fmt::format("cannot pause a sandbox to free memory: {}", failure->what()));
    }
  } else if (!failure) {
    ++counts_.pauses;
  }
  admission_.measure_within({});
}

Task<> Pressure::spill(std::shared_ptr<Vm> vm) {
  const Failure failure = co_await failure_of(vm->spill());
  if (Account* account = vm->account()) {
    // What the VMM says that it has moved is not believed.
    vm->measure_memory();
    account->is_spilling = false;
    if (failure) {
      account->no_spill_before = Clock::now() + kTimeBeforeRetry;
      log_warning(fmt::format("cannot move a VM's memory to disk: {}", failure->what()));
    } else {
      ++counts_.spills;
      account->unspillable = account->used;
    }
  }
  admission_.measure_within({});
}

}  // namespace mayfly::agent
