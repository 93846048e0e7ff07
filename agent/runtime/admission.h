// Keeps the accounts of the VMs' memory, and decides when a VM may start. It only counts and waits:
// monitor.h measures, and pressure.h makes room.
//
// A VM is charged what it holds, or its grant if that is more. A grant is some headroom beyond what
// it held, which it gets when it starts and whenever it grows, and which lapses if it is not used.
//
//   80% of the limit   above this, pressure.h takes memory back from tenants that exceed their
//   share 90%                those tenants get no more grants 100%               nor do the others,
//   once they have had their tenth
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "agent/async/task.h"
#include "agent/runtime/memory_use.h"

namespace mayfly::agent {

class Admission;
class Vm;
class VmmProcess;
struct Account;

/// The sums of one tenant's accounts, and its VMs that wait to start.
struct TenantAccounts {
  struct Waiter;

  std::string name;
  std::uint64_t used = 0;
  std::uint64_t charged = 0;
  std::size_t vms = 0;
  std::size_t active = 0;
  std::size_t held = 0;
  std::list<Waiter*> waiters;
};

/// One VM's memory. It counts against the budget until it is dropped.
struct Account {
  using List = std::list<Account*>;

  explicit Account(Admission& owner) : admission(owner) {}
  Account(const Account&) = delete;
  ~Account();

  std::uint64_t charge() const { return std::max(used, granted); }
  /// Whether it has to be given a new grant, or be held.
  bool has_outgrown_grant() const { return used > granted + base::kMiB; }

  // Only Admission changes these.
  Admission& admission;
  TenantAccounts* tenant = nullptr;
  std::uint64_t used = 0;
  std::uint64_t granted = 0;
  Clock::time_point granted_at;
  /// Whether it has lately had a request, grown or used the CPU.
  bool is_active = false;
  Clock::time_point active_at;
  bool is_starting = false;
  bool is_held = false;
  List::iterator place_in_all;
  List::iterator place_in_active;

  /// Null until it has one, and again once it is being killed.
  VmmProcess* process = nullptr;
  /// Null unless it is able to be held.
  Vm* vm = nullptr;

  // The monitor's.
  Clock::time_point measured_at = Clock::now();
  std::chrono::nanoseconds cpu_time{};
  unsigned weight = 0;

  // Pressure's.
  Clock::time_point requested_at = Clock::now();
  Clock::time_point held_at;
  /// What it used once it had had time to stop.
  std::uint64_t used_when_held = 0;
  /// What its last spill left.
  std::uint64_t unspillable = 0;
  bool is_spilling = false;
  bool is_pausing = false;
  bool may_overdraw = false;
  Clock::time_point pausing_since;
  Clock::time_point no_spill_before;
  Clock::time_point no_pause_before;
};

class Admission {
 public:
  using Reservation = std::unique_ptr<Account>;

  /// For each tenant.
  static constexpr std::size_t kMaxWaiting = 256;
  /// A grant lapses, and a VM stops being active, after so long.
  static constexpr std::chrono::seconds kQuietAfter{2};

  /// While `max_starting` VMs are being restored, more would only slow each other down.
  Admission(std::uint64_t budget, std::chrono::seconds max_wait, std::size_t max_starting);

  /// Tenants take turns. Throws kBusy if too many are waiting, or once `max_wait` has passed since
  /// `asked_at`.
  Task<Reservation> reserve(std::string tenant, Clock::time_point asked_at = Clock::now());
  /// For a VM that exists already. It does not wait, and may exceed the budget.
  Reservation reserve_now(const std::string& tenant);
  Reservation reserve_for_pool();
  /// For a VM that leaves the pool.
  void assign(Account& account, const std::string& tenant);
  /// It no longer counts against `max_starting`.
  void note_started(Account& account);
  /// It stays charged until its account is dropped, but to no tenant, and is not measured again.
  void note_ended(Account& account);

  /// The setting.
  std::uint64_t budget() const { return budget_; }
  /// The same, or less if other programs leave the VMs less.
  std::uint64_t limit() const { return std::min(budget_, capacity_); }
  std::uint64_t capacity() const { return capacity_; }
  std::uint64_t reclaim_mark() const { return limit() / 10 * 8; }
  std::uint64_t hold_mark() const { return limit() / 10 * 9; }
  std::uint64_t headroom() const { return headroom_; }
  std::uint64_t used() const { return total_.used; }
  /// Without the pool, and the VMs that are being destroyed.
  std::uint64_t used_by_tenants() const { return total_.used - unowned_.used; }
  std::uint64_t charged() const { return total_.charged; }
  std::size_t waiting() const { return waiting_; }
  std::size_t held() const { return total_.held; }

  /// Whether a VM is waiting for memory, to start or to grow.
  bool is_short() const { return held() > 0 || (waiting_ > 0 && starting_ < max_starting_); }
  bool has_room_for_pool() const;
  /// Whether one more grant fits.
  bool has_room_for(const TenantAccounts& tenant) const;
  bool exceeds_share(const TenantAccounts& tenant) const {
    return tenant.charged + headroom_ > share_;
  }
  /// Whether two tenants have had VMs at once in the last minute.
  bool is_shared() const { return tenants_.size() > 1 || Clock::now() < shared_until_; }

  // For the monitor and for pressure.

  /// They may reorder these.
  Account::List& all() { return all_; }
  Account::List& active() { return active_; }

  void set_used(Account& account, std::uint64_t bytes);
  void extend_grant(Account& account);
  void set_held(Account& account, bool is_held);
  void note_activity(Account& account);
  /// Lets its grant and its activity lapse, if their time has come.
  void age(Account& account);
  /// `bytes` is what the VMs could hold before the host itself is short. Also works out the shares.
  void set_capacity(std::uint64_t bytes);
  /// Otherwise the pool would be refilled with the memory that its own VMs give back.
  void note_pool_dropped() { no_pool_before_ = Clock::now() + kQuietAfter; }
  /// Admits those that fit now.
  void admit_waiters();

  /// Brings the monitor's next measurement forward, if it is further away than that.
  void measure_within(Clock::duration time);
  Task<> until_measurement_is_due();

 private:
  friend struct Account;

  TenantAccounts& accounts_of(const std::string& tenant);
  void forget_if_unused(TenantAccounts& tenant);
  bool may_start(const TenantAccounts& tenant) const;
  Reservation open(TenantAccounts& tenant, bool is_starting);
  void close(Account& account);
  /// Adds the account to the sums, or with -1 takes it out.
  void count(const Account& account, int sign);
  void change(Account& account, const auto& edit);
  void set_active(Account& account, bool is_active);
  void leave_queue(TenantAccounts& tenant, TenantAccounts::Waiter& waiter);

  std::uint64_t budget_;
  std::chrono::seconds max_wait_;
  std::size_t max_starting_;
  std::uint64_t headroom_;
  std::uint64_t capacity_ = UINT64_MAX;
  std::uint64_t share_ = reclaim_mark();
  /// What the tenants that exceed their share were charged at the last set_capacity().
  std::uint64_t charged_to_large_ = 0;

  TenantAccounts total_;
  TenantAccounts unowned_;
  std::map<std::string, TenantAccounts> tenants_;
  Clock::time_point shared_until_;
  Clock::time_point no_pool_before_;
  /// The tenants that have waiters, in the order of their turns.
  std::list<TenantAccounts*> turns_;
  std::size_t waiting_ = 0;
  std::size_t starting_ = 0;
  Account::List all_;
  Account::List active_;
  Deadline next_measurement_;
};

}  // namespace mayfly::agent
