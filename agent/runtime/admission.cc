#include "agent/runtime/admission.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

/// Three times what a small pandas job takes.
constexpr std::uint64_t kHeadroom = 32 * base::kMiB;

constexpr auto kMeasureActiveWithin = 1s;
constexpr auto kMeasureSoonWithin = 50ms;

}  // namespace

struct TenantAccounts::Waiter {
  Admission::Reservation account;
  Signal admitted;
};

Account::~Account() { admission.close(*this); }

Admission::Admission(std::uint64_t budget, std::chrono::seconds max_wait, std::size_t max_starting)
    : budget_(budget),
      max_wait_(max_wait),
      max_starting_(max_starting),
      // A grant has to fit between the marks.
      headroom_(std::min(kHeadroom, budget / 16)) {}

Task<Admission::Reservation> Admission::reserve(std::string tenant, Clock::time_point asked_at) {
  TenantAccounts& own = accounts_of(tenant);
  // Whoever could start has been admitted, so this overtakes no other tenant.
  if (own.waiters.empty() && may_start(own)) {
    co_return open(own, true);
  }
  if (own.waiters.size() >= kMaxWaiting) {
    base::fail(base::ErrorKind::kBusy, "the host is full, and {} calls are waiting. Try again",
               kMaxWaiting);
  }
  TenantAccounts::Waiter waiter;
  if (own.waiters.empty()) {
    turns_.push_back(&own);
  }
  own.waiters.push_back(&waiter);
  ++waiting_;
  bool is_admitted = false;
  const base::ScopeExit leave([&] {
    if (!is_admitted && !waiter.account) {
      leave_queue(own, waiter);
      forget_if_unused(own);
    }
  });
  if (is_short()) {
    measure_within(kMeasureSoonWithin);
  }
  const Clock::time_point give_up = asked_at + max_wait_;
  while (!waiter.account) {
    if (Clock::now() >= give_up) {
      base::fail(base::ErrorKind::kBusy, "the host had no room for a VM for {} s. Try again",
                 max_wait_.count());
    }
    co_await within(give_up - Clock::now(), waiter.admitted.wait());
  }
  is_admitted = true;
  co_return std::move(waiter.account);
}

Admission::Reservation Admission::reserve_now(const std::string& tenant) {
  return open(accounts_of(tenant), false);
}

Admission::Reservation Admission::reserve_for_pool() { return open(unowned_, false); }

void Admission::change(Account& account, const auto& edit) {
  count(account, -1);
  edit();
  count(account, 1);
}

void Admission::assign(Account& account, const std::string& tenant) {
  change(account, [&] { account.tenant = &accounts_of(tenant); });
  account.requested_at = Clock::now();
  extend_grant(account);
}

void Admission::note_started(Account& account) {
  if (std::exchange(account.is_starting, false)) {
    --starting_;
    admit_waiters();
  }
}

void Admission::note_ended(Account& account) {
  account.process = nullptr;
  account.vm = nullptr;
  set_held(account, false);
  set_active(account, false);
  TenantAccounts& tenant = *account.tenant;
  change(account, [&] { account.tenant = &unowned_; });
  forget_if_unused(tenant);
  starting_ -= std::exchange(account.is_starting, false) ? 1 : 0;
  admit_waiters();
}

bool Admission::has_room_for_pool() const {
  return !is_short() && charged() + headroom_ <= reclaim_mark() && Clock::now() >= no_pool_before_;
}

bool Admission::has_room_for(const TenantAccounts& tenant) const {
  // However far the large tenants have overshot, the others keep their tenth.
  const std::uint64_t ceiling =
      exceeds_share(tenant)
          ? hold_mark()
          : std::clamp(charged_to_large_ + limit() - hold_mark(), limit(), capacity_);
  return charged() + headroom_ <= ceiling;
}

void Admission::set_used(Account& account, std::uint64_t bytes) {
  change(account, [&] {
    account.used = bytes;
    account.granted = std::min(account.granted, bytes + headroom_);
  });
  account.unspillable = std::min(account.unspillable, bytes);
}

void Admission::extend_grant(Account& account) {
  change(account, [&] { account.granted = account.used + headroom_; });
  account.granted_at = Clock::now();
  note_activity(account);
}

void Admission::set_held(Account& account, bool is_held) {
  change(account, [&] { account.is_held = is_held; });
}

void Admission::note_activity(Account& account) {
  account.active_at = Clock::now();
  set_active(account, true);
  measure_within(kMeasureActiveWithin);
}

void Admission::age(Account& account) {
  const Clock::time_point long_ago = Clock::now() - kQuietAfter;
  if (account.granted_at <= long_ago) {
    change(account, [&] { account.granted = std::min(account.granted, account.used); });
    account.may_overdraw = false;
    // A VMM that hangs in its restore must not keep the others out.
    note_started(account);
  }
  if (account.active_at <= long_ago && !account.is_held && !account.is_spilling &&
      !account.is_pausing) {
    set_active(account, false);
  }
}

/// The share is the most that every tenant could have within the reclaim mark, given that those
/// which have less leave the rest to the others.
void Admission::set_capacity(std::uint64_t bytes) {
  capacity_ = bytes;
  std::vector<std::uint64_t> charges;
  charges.reserve(tenants_.size());
  for (const auto& [name, tenant] : tenants_) {
    charges.push_back(tenant.charged);
  }
  std::ranges::sort(charges);
  std::uint64_t left = reclaim_mark();
  std::size_t small = 0;
  for (; small + 1 < charges.size() && charges[small] <= left / (charges.size() - small); ++small) {
    left -= charges[small];
  }
  share_ = left / std::max<std::size_t>(charges.size() - small, 1);
  charged_to_large_ = 0;
  for (const auto& [name, tenant] : tenants_) {
    charged_to_large_ += exceeds_share(tenant) ? tenant.charged : 0;
  }
}

void Admission::admit_waiters() {
  while (true) {
    const auto turn = std::ranges::find_if(turns_, [&](auto* each) { return may_start(*each); });
    if (turn == turns_.end()) {
      return;
    }
    TenantAccounts& tenant = **turn;
    turns_.splice(turns_.end(), turns_, turn);
    TenantAccounts::Waiter& waiter = *tenant.waiters.front();
    leave_queue(tenant, waiter);
    waiter.account = open(tenant, true);
    waiter.admitted.notify();
  }
}

void Admission::measure_within(Clock::duration time) {
  if (next_measurement_.left() > time) {
    next_measurement_.set(time);
  }
}

Task<> Admission::until_measurement_is_due() {
  co_await next_measurement_.passed();
  next_measurement_.clear();
}

TenantAccounts& Admission::accounts_of(const std::string& tenant) {
  const auto [entry, is_new] = tenants_.try_emplace(tenant);
  if (is_new) {
    entry->second.name = tenant;
  }
  return entry->second;
}

void Admission::forget_if_unused(TenantAccounts& tenant) {
  if (&tenant != &unowned_ && tenant.vms == 0 && tenant.waiters.empty()) {
    if (tenants_.size() > 1) {
      shared_until_ = Clock::now() + 1min;
    }
    tenants_.erase(tenants_.find(tenant.name));
  }
}

/// One VM may always run, however little the host has left. A tenant's VMs that wait to grow go
/// before its new ones.
bool Admission::may_start(const TenantAccounts& tenant) const {
  return starting_ < max_starting_ && tenant.held == 0 &&
         (total_.vms == unowned_.vms || has_room_for(tenant));
}

Admission::Reservation Admission::open(TenantAccounts& tenant, bool is_starting) {
  if (next_measurement_.left() > 1h) {
    // The monitor has stopped for lack of VMs.
    measure_within(kMeasureSoonWithin);
  }
  auto account = std::make_unique<Account>(*this);
  account->tenant = &tenant;
  account->used = kKernelBytesPerVm;
  account->is_starting = is_starting;
  starting_ += is_starting ? 1 : 0;
  account->place_in_all = all_.insert(all_.end(), account.get());
  count(*account, 1);
  extend_grant(*account);
  return account;
}

void Admission::close(Account& account) {
  set_active(account, false);
  count(account, -1);
  all_.erase(account.place_in_all);
  starting_ -= account.is_starting ? 1 : 0;
  forget_if_unused(*account.tenant);
  admit_waiters();
}

void Admission::count(const Account& account, int sign) {
  const auto add = [sign](auto& sum, std::uint64_t amount) {
    sum = sign > 0 ? sum + amount : sum - amount;
  };
  for (TenantAccounts* sums : {&total_, account.tenant}) {
    add(sums->used, account.used);
    add(sums->charged, account.charge());
    add(sums->vms, 1);
    add(sums->active, account.is_active ? 1 : 0);
    add(sums->held, account.is_held ? 1 : 0);
  }
}

void Admission::set_active(Account& account, bool is_active) {
  if (is_active && !account.is_active) {
    account.place_in_active = active_.insert(active_.end(), &account);
  } else if (!is_active && account.is_active) {
    active_.erase(account.place_in_active);
  }
  change(account, [&] { account.is_active = is_active; });
}

void Admission::leave_queue(TenantAccounts& tenant, TenantAccounts::Waiter& waiter) {
  tenant.waiters.remove(&waiter);
  --waiting_;
  if (tenant.waiters.empty()) {
    turns_.remove(&tenant);
  }
}

}  // namespace mayfly::agent
