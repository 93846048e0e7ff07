#include "agent/sandbox/sandbox.h"

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/gateway/network_options.h"
#include "agent/guest/guest_request.h"
#include "agent/store/full_disk.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace guest = protocol::guest;
using base::ErrorKind;
using enum SandboxStatus;

/// The gateway's state is stored at most this often.
constexpr auto kGatewayStoringInterval = 5s;
constexpr auto kCounterStoringInterval = 1min;
constexpr auto kCpuTimeWorthStoring = 5s;

bool is_waiting_for_room(const Vm& vm) {
  try {
    vm.require_room();
  } catch (const base::Error&) {
    return true;
  }
  return false;
}

}  // namespace

Sandbox::Use::Use(SandboxRef sandbox) : sandbox_(std::move(sandbox)) {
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

Sandbox::Sandbox(Services& services, SandboxRecord record, gateway::Secrets secrets,
                 Quotas::Share share, std::function<void(const Sandbox&)> on_deleted)
    : services_(services),
      record_(std::move(record)),
      share_(share ? std::move(share) : charge_tenant(record_, services.quotas)),
      on_deleted_(std::move(on_deleted)),
      gateway_({.options = services.config.gateway,
                .dialer = services.dialer,
                .authority = services.authority,
                .audit = services.audit,
                .tenant = record_.tenant,
                .sandbox_id = record_.id,
                .policy = record_.config.policy,
                .names = record_.config.names,
                .secrets = std::move(secrets),
                .sent_bytes = record_.sent_bytes,
                .received_bytes = record_.received_bytes,
                .connections = &services.quotas.egress_connections()}) {}

SandboxStatus Sandbox::status() const { return vm_ && vm_->ending() ? kFailed : record_.status; }

std::string Sandbox::error() const {
  return vm_ && vm_->ending() ? vm_->ending()->what() : record_.error;
}

std::chrono::nanoseconds Sandbox::cpu_time() const {
  return vm_ ? std::max(record_.cpu_time, record_.earlier_cpu_time + vm_->cpu_time())
             : record_.cpu_time;
}

std::shared_ptr<Console> Sandbox::console() const {
  if (vm_) {
    return vm_->console();
  }
  auto past = std::make_shared<Console>();
  past->append(record_.console);
  past->close();
  return past;
}

Task<Sandbox::Use> Sandbox::use(const Caller& caller) {
  Use use(shared_from_this());
  use.vm_ = co_await exclusively(&Sandbox::ensure_running, caller, Clock::now());
  co_return use;
}

Task<> Sandbox::until_deleted() {
  while (record_.status != kDeleted) {
    co_await deleted_.wait();
  }
}

// The changes.

Task<> Sandbox::start(Locked, const Caller& caller, LaunchOptions how) {
  co_await launch(how, Clock::now());
  start_timers();
  base::Json details = record_.audit_details();
  add_network_details(details, record_.config.policy, secrets());
  co_await services_.record_audit(caller, "sandbox.create", details);
}

Task<std::shared_ptr<Vm>> Sandbox::ensure_running(Locked, const Caller& caller,
                                                  Clock::time_point asked_at) {
  require_alive();
  if (record_.status == kPaused) {
    co_await launch(LaunchOptions(), asked_at);
    co_await audit(caller, "sandbox.resume");
  }
  co_return vm_;
}

Task<std::optional<std::string>> Sandbox::resume(Locked locked, const Caller& caller,
                                                 Clock::time_point asked_at) {
  co_await notice_crash(locked);
  if (record_.status != kFailed || !record_.last_save) {
    co_await ensure_running(locked, caller, asked_at);
    co_return std::nullopt;
  }
  const std::string failure = record_.error;
  const LastSave last_save = *record_.last_save;
  const LaunchOptions how{.confine = last_save.needs_confining};
  co_await launch(how, asked_at);
  base::Json details = record_.audit_details();
  details["saved_at"] = base::time_text(last_save.at);
  co_await services_.record_audit(caller, "sandbox.resume", details);
  co_return failure;
}

Task<> Sandbox::pause(Locked locked, const Caller& caller) {
  require_alive();
  if (record_.status == kRunning) {
    services_.check_room_to_store(record_.tenant);
    services_.require_fleet();
    co_await save_and_end(locked, caller, "a client asked for that");
  }
  if (services_.fleet != nullptr) {
    co_await services_.fleet->publish(*this);
  }
}

Task<LayerStack> Sandbox::capture(Locked locked, const Caller* sync_for) {
  if (sync_for != nullptr) {
    co_await ensure_running(locked, *sync_for, Clock::now());
  }
  require_alive();
  services_.check_room_to_store(record_.tenant);
  // In forks of an unfrozen save, processes would run before their randomness is reseeded.
  if (record_.status == kPaused && record_.last_save && record_.last_save->is_unfrozen) {
    const Caller actor = record_.actor();
    co_await ensure_running(locked, actor, Clock::now());
    co_await save_and_end(locked, actor, "it was resumed only to be saved again");
  }
  if (record_.status == kRunning) {
    const auto failure = co_await failure_of(save(sync_for != nullptr));
    co_await thaw();
    rethrow(failure);
    require_alive();
    co_await vm_->seal();
    SandboxRecord next = record_;
    next.chain = vm_->chain();
    next.last_save = LastSave{.at = vm_->saved_at()};
    co_await store(std::move(next));
    vm_->note_recorded();
  } else {
    // Nothing else would tell the next agent that it is in use.
    co_await store(record_);
  }
  co_return record_.chain->stack;
}

/// Guests of every release take the time from a Wake. With the same id, nothing else changes.
Task<> Sandbox::set_clock(Locked) {
  if (status() == kRunning) {
    WakeInfo wake_info{record_.id};
    co_await ask_guest(*vm_, guest::Ping(), std::move(wake_info));
  }
}

Task<> Sandbox::amend(Locked, const Caller& caller, std::string action, Amendment change) {
  require_alive();
  services_.require_fleet();
  SandboxRecord next = record_;
  base::Json details = record_.audit_details();
  change(next, details);
  co_await store(std::move(next));
  gateway_.set_policy(record_.config.policy);
  co_await services_.record_audit(caller, action, details);
  if (services_.fleet != nullptr) {
    co_await services_.fleet->publish(*this);
  }
}

Task<> Sandbox::remove(Locked locked, Caller caller, std::string reason) {
  if (record_.status == kDeleted) {
    require_alive();
  }
  if (services_.fleet != nullptr) {
    const auto failure = co_await failure_of(services_.fleet->withdraw(record_.id));
    // A time limit holds even while etcd is out of reach. The record is then withdrawn later.
    if (!caller.key_id.empty()) {
      rethrow(failure);
    }
  }
  co_await drop(locked, std::move(caller), "sandbox.delete", std::move(reason));
}

Task<> Sandbox::drop(Locked, Caller caller, std::string_view action, std::string reason) {
  Store::Change removal{SandboxRecord::kKind, record_.id};
  co_await services_.store.commit(std::move(removal));
  record_.status = kDeleted;
  record_.chain.reset();
  share_.reset();
  if (const std::shared_ptr<Vm> vm = std::move(vm_)) {
    vm->end({ErrorKind::kConflict, "the sandbox was deleted: " + reason});
  }
  services_.note_change(record_.id);
  expiry_.reschedule();
  deleted_.notify();
  on_deleted_(*this);
  co_await audit(caller, action, reason);
}

Task<> Sandbox::expire(Locked locked) {
  const Caller actor = record_.actor();
  if (const std::optional<Due> deletion = expiry_.due_deletion()) {
    co_await remove(locked, actor, deletion->reason);
    co_return;
  }
  const std::optional<Due> idle = co_await expiry_.due_pause(vm_);
  try {
    if (idle) {
      services_.check_room_to_store(record_.tenant);
      // It could not be resumed while etcd is out of reach.
      services_.require_fleet();
      co_await save_and_end(locked, actor, idle->reason);
    }
  } catch (const base::Error& error) {
    expiry_.postpone_pause(error);
  }
}

Pausing Sandbox::pausing() const {
  if (uses_ > 0 || status() != kRunning) {
    return Pausing::kNever;
  }
  return record_.lifecycle.pauses_when_idle() ? Pausing::kWhenIdle : Pausing::kAsLastResort;
}

Task<> Sandbox::pause_for_room(Locked locked) {
  if (pausing() != Pausing::kNever) {
    services_.check_room_to_store(record_.tenant);
    services_.require_fleet();
    co_await save_and_end(locked, record_.actor(), "the host was short of memory");
  }
}

Task<> Sandbox::notice_crash(Locked) {
  if (vm_ && vm_->ending()) {
    co_await vm_->until_gone();
    co_await mark_failed(vm_->ending()->what());
  }
}

// The steps of changes.

Task<> Sandbox::mark_failed(std::string reason) {
  record_.status = kFailed;
  record_.error = std::move(reason);
  record_.console = console()->tail();
  if (!record_.last_save) {
    record_.chain.reset();
  }
  co_await store_without_vm();
  co_await audit(record_.actor(), "sandbox.fail");
}

/// Until the record says that it runs, the sandbox stays as it was, whatever happens to the new VM.
Task<> Sandbox::launch(LaunchOptions how, Clock::time_point asked_at) {
  Quotas::Share place = record_.status == kStarting ? std::move(share_)
                                                    : services_.quotas.take_sandbox(record_.tenant);
  VmOptions options = vm_options(Quotas::Check::kYes);
  options.asked_at = asked_at;
  options.is_source_reused = how.is_source_reused;
  services_.require_fleet();
  co_await services_.fetch_and_verify(record_.chain->stack);
  if (services_.fleet != nullptr) {
    co_await services_.fleet->claim(*this);
  }
  options.source = record_.chain->stack;
  WakeInfo wake_info{.sandbox_id = record_.id, .certificate = gateway_.certificate()};
  std::shared_ptr<Vm> vm;
  try {
    vm = co_await services_.runtime.start(std::move(options));
  } catch (const base::Error& error) {
    if (error.kind() == ErrorKind::kCorrupt) {
      services_.distrust(record_.chain->stack);
    }
    throw;
  }
  services_.background.start(watch(shared_from_this(), vm));
  wake_info.link = vm->link();

  guest::Message first = guest::Ping();
  if (how.confine) {
    first = guest::Confine{*record_.config.writable};
  }
  auto failure = co_await failure_of(ask_guest(*vm, std::move(first), std::move(wake_info)));
  if (!failure) {
    note_use();
    SandboxRecord next = record_;
    next.status = kRunning;
    next.error.clear();
    next.earlier_cpu_time = record_.cpu_time;
    next.chain = vm->chain();
    next.boot_ms =
        std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - vm->started_at()).count();
    failure = co_await failure_of(store(std::move(next)));
  }
  if (failure) {
    vm->end(*failure);
    // The fleet may be told that it is paused only once nothing of it runs.
    if (services_.fleet != nullptr) {
      co_await vm->until_gone();
    }
    rethrow(failure);
  }
  vm_ = vm;
  share_ = std::move(place);
}

VmOptions Sandbox::vm_options(Quotas::Check check) {
  const VmSpec& spec = record_.config.spec;
  return {.spec = spec,
          .saving = Saving::kPersistent,
          .quota = services_.quotas.take_memory(record_.tenant, spec.memory_bytes, check),
          .gateway = record_.unplugged
                         ? nullptr
                         : std::shared_ptr<gateway::Gateway>(shared_from_this(), &gateway_),
          .sandbox_id = record_.id,
          .tenant = record_.tenant,
          .earlier_console = record_.console,
          .pausing = [this] { return pausing(); },
          .pause = [this] { return exclusively(&Sandbox::pause_for_room); }};
}

/// However it ends, thaw() is due unless the VM is ended.
Task<> Sandbox::save(bool sync) {
  guest::Message freeze = guest::Freeze{sync};
  const auto failure = co_await failure_of(ask_guest(*vm_, std::move(freeze)));
  if (failure) {
    // A process that waits for its disk cannot be frozen.
    vm_->require_room();
    rethrow(failure);
  }
  co_await vm_->save();
}

Task<> Sandbox::save_and_end(Locked, Caller caller, std::string reason) {
  require_alive();
  if (record_.status != kRunning) {
    co_return;
  }
  auto failure = co_await failure_of(save());
  if (!failure) {
    failure = co_await failure_of(vm_->seal());
  }
  if (!failure) {
    SandboxRecord next = record_;
    next.used_at = uses_ > 0 ? Clock::wall() : next.used_at;
    next.status = kPaused;
    next.chain = vm_->chain();
    next.last_save = LastSave{.at = vm_->saved_at()};
    next.console = vm_->console()->tail();
    failure = co_await failure_of(store(std::move(next)));
  }
  if (failure) {
    co_await thaw();
    rethrow(failure);
  }
  const std::shared_ptr<Vm> vm = std::move(vm_);
  vm->end({ErrorKind::kConflict, "the sandbox was paused"});
  share_ = charge_tenant(record_, services_.quotas);
  co_await audit(caller, "sandbox.pause", reason);
  co_await vm->until_gone();
}

/// A VM that cannot go on is ended, unless it only waits for room on the disk or in memory.
Task<> Sandbox::thaw(guest::Link link) {
  auto failure = co_await failure_of(vm_->resume());
  if (!failure) {
    WakeInfo wake_info{record_.id, link};
    failure = co_await failure_of(ask_guest(*vm_, guest::Ping(), std::move(wake_info)));
  }
  if (failure && (is_due_to_full_disk(*failure) || failure->kind() == ErrorKind::kBusy)) {
    services_.background.start(thaw_later(shared_from_this(), vm_, link));
  } else if (failure) {
    vm_->end(*failure);
  }
}

Task<> Sandbox::store(SandboxRecord next, bool tells_fleet) {
  next.config.names = gateway_.names();
  next.sent_bytes = gateway_.sent_bytes();
  next.received_bytes = gateway_.received_bytes();
  next.cpu_time = cpu_time();
  co_await services_.store.commit(to_change(next));
  next.used_at = record_.used_at;
  record_ = std::move(next);
  if (tells_fleet) {
    services_.note_change(record_.id);
  }
  expiry_.reschedule();
}

/// The change holds even if it cannot be stored. The stored record then names a VM that has gone,
/// from which the next agent comes to the same result.
Task<> Sandbox::store_without_vm() {
  record_.cpu_time = cpu_time();
  vm_.reset();
  share_ = charge_tenant(record_, services_.quotas);
  services_.note_change(record_.id);
  const auto failure = co_await failure_of(store(record_));
  if (failure) {
    log_warning(failure->what());
  }
}

void Sandbox::note_use() {
  record_.used_at = Clock::wall();
  if (vm_) {
    vm_->note_use();
  }
  expiry_.reschedule();
}

// Background tasks.

Task<> Sandbox::watch(SandboxRef self, std::shared_ptr<Vm> vm) {
  co_await first_of(vm->until_gone(), self->keep_counters_stored());
  vm.reset();
  co_await self->exclusively(&Sandbox::notice_crash);
}

Task<> Sandbox::thaw_later(SandboxRef self, std::shared_ptr<Vm> vm, guest::Link link) {
  do {
    co_await sleep_for(250ms);
  } while (is_waiting_for_room(*vm));
  const AsyncMutex::Lock lock = co_await self->mutex_.lock();
  if (self->vm_ == vm && !vm->ending()) {
    co_await uninterrupted(self->thaw(link));
  }
}

Task<> Sandbox::run_timers(SandboxRef self) {
  const std::function<Task<>()> check = [&] { return self->exclusively(&Sandbox::expire); };
  co_await first_of(self->expiry_.run(check), self->keep_gateway_stored());
}

/// Bounds what the counters lose if the agent is killed. It does not wake the VMM, and an idle
/// guest seldom causes a write.
Task<> Sandbox::keep_counters_stored() {
  while (true) {
    co_await sleep_for(kCounterStoringInterval);
    const AsyncMutex::Lock lock = co_await mutex_.lock();
    const bool has_moved = gateway_.sent_bytes() != record_.sent_bytes ||
                           gateway_.received_bytes() != record_.received_bytes ||
                           cpu_time() - record_.cpu_time >= kCpuTimeWorthStoring;
    if (status() == kRunning && has_moved) {
      const Failure failure = co_await failure_of(uninterrupted(store(record_, false)));
      if (failure) {
        log_warning(failure->what());
      }
    }
  }
}

/// The next agent needs the gateway's state if this one is killed.
Task<> Sandbox::keep_gateway_stored() {
  while (true) {
    co_await gateway_.until_changed();
    Failure failure;
    AsyncMutex::Lock lock = co_await mutex_.lock();
    if (status() == kRunning) {
      // Other hosts need the gateway's state only with a pause.
      failure = co_await failure_of(uninterrupted(store(record_, false)));
    }
    lock.reset();
    co_await sleep_for(kGatewayStoringInterval);
    if (failure) {
      log_warning(failure->what());
    }
  }
}

}  // namespace mayfly::agent
