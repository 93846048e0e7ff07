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
                .sent_bytes = record_.sent_bytes}) {}

SandboxStatus Sandbox::status() const { return vm_ && vm_->ending() ? kFailed : record_.status; }

std::string Sandbox::error() const {
  return vm_ && vm_->ending() ? vm_->ending()->what() : record_.error;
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

// What callers ask for.

Task<> Sandbox::exclusively(Task<> change) {
  const auto self = shared_from_this();
  const AsyncMutex::Lock lock = co_await mutex_.lock();
  co_await uninterrupted(std::move(change));
}

Task<Sandbox::Use> Sandbox::use(const Caller& caller) {
  Use use(shared_from_this());
  co_await exclusively(into(use.vm_, do_use(caller, Clock::now())));
  co_return use;
}

Task<std::optional<std::string>> Sandbox::resume(const Caller& caller) {
  const Use use(shared_from_this());
  std::optional<std::string> failure;
  co_await exclusively(into(failure, do_resume(caller, Clock::now())));
  co_return failure;
}

Task<LayerStack> Sandbox::capture(const Caller* sync_for) {
  const Use use(shared_from_this());
  LayerStack stack;
  co_await exclusively(into(stack, do_capture(sync_for)));
  co_return stack;
}

Task<> Sandbox::amend(const Caller& caller, std::string action, Amendment change) {
  const Use use(shared_from_this());
  co_await exclusively(do_amend(caller, action, change));
}

Task<> Sandbox::until_deleted() {
  while (record_.status != kDeleted) {
    co_await deleted_.wait();
  }
}

// The changes.

Task<> Sandbox::do_start(const Caller& caller, bool confine) {
  co_await launch(confine, Clock::now());
  start_timers();
  base::Json details = record_.audit_details();
  add_network_details(details, record_.config.policy, secrets());
  co_await services_.record_audit(caller, "sandbox.create", details);
}

Task<std::shared_ptr<Vm>> Sandbox::do_use(const Caller& caller, Clock::time_point asked_at) {
  require_alive();
  if (record_.status == kPaused) {
    co_await launch(false, asked_at);
    co_await audit(caller, "sandbox.resume");
  }
  co_return vm_;
}

Task<std::optional<std::string>> Sandbox::do_resume(const Caller& caller,
                                                    Clock::time_point asked_at) {
  co_await do_notice_crash();
  if (record_.status != kFailed || !record_.last_save) {
    co_await do_use(caller, asked_at);
    co_return std::nullopt;
  }
  const std::string failure = record_.error;
  const LastSave last_save = *record_.last_save;
  co_await launch(last_save.needs_confining, asked_at);
  base::Json details = record_.audit_details();
  details["saved_at"] = base::time_text(last_save.at);
  co_await services_.record_audit(caller, "sandbox.resume", details);
  co_return failure;
}

Task<> Sandbox::do_pause(const Caller& caller) {
  require_alive();
  if (record_.status == kRunning) {
    services_.check_room_to_store(record_.tenant);
    services_.require_fleet();
    co_await save_and_end(caller, "a client asked for that");
  }
  if (services_.fleet != nullptr) {
    co_await services_.fleet->publish(*this);
  }
}

Task<LayerStack> Sandbox::do_capture(const Caller* sync_for) {
  if (sync_for != nullptr) {
    co_await do_use(*sync_for, Clock::now());
  }
  require_alive();
  services_.check_room_to_store(record_.tenant);
  // In forks of an unfrozen save, processes would run before their randomness is reseeded.
  if (record_.status == kPaused && record_.last_save && record_.last_save->is_unfrozen) {
    const Caller actor = record_.actor();
    co_await do_use(actor, Clock::now());
    co_await save_and_end(actor, "it was resumed only to be saved again");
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

Task<> Sandbox::do_amend(const Caller& caller, std::string_view action, const Amendment& change) {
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

Task<> Sandbox::do_remove(Caller caller, std::string reason) {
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
  co_await drop(std::move(caller), "sandbox.delete", std::move(reason));
}

Task<> Sandbox::drop(Caller caller, std::string_view action, std::string reason) {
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

Task<> Sandbox::do_expire() {
  const Caller actor = record_.actor();
  if (const std::optional<Due> deletion = expiry_.due_deletion()) {
    co_await do_remove(actor, deletion->reason);
    co_return;
  }
  const std::optional<Due> idle = co_await expiry_.due_pause(vm_);
  try {
    if (idle) {
      services_.check_room_to_store(record_.tenant);
      // It could not be resumed while etcd is out of reach.
      services_.require_fleet();
      co_await save_and_end(actor, idle->reason);
    }
  } catch (const base::Error& error) {
    expiry_.postpone_pause(error);
  }
}

Task<> Sandbox::do_notice_crash() {
  if (vm_ && vm_->ending()) {
    co_await vm_->until_gone();
    co_await mark_failed(vm_->ending()->what());
  }
}

Task<> Sandbox::do_store_gateway() {
  if (status() == kRunning) {
    // Other hosts need the gateway's state only with a pause.
    co_await store(record_, false);
  }
}

Task<Failure> Sandbox::adopt(std::unique_ptr<Vmm> survivor) {
  // The time of the last use is not stored with every command.
  note_use();
  if (!survivor) {
    co_return base::Error(ErrorKind::kGuestFailed, "its VM ended while no agent was running");
  }
  VmOptions options = vm_options(Quotas::Check::kNo);
  vm_ = co_await services_.runtime.adopt(std::move(options), *record_.chain, std::move(survivor));
  services_.background.start(watch(shared_from_this(), vm_));
  if (!vm_->ending()) {
    const guest::Link link = vm_->is_plugged() ? guest::Link::kNew : guest::Link::kNone;
    co_await thaw(link);
  }
  if (vm_->ending()) {
    co_await vm_->until_gone();
  }
  co_return vm_->ending();
}

Task<> Sandbox::mark_paused(FinalSave::Made save) {
  record_.status = kPaused;
  record_.chain->stack = std::move(save.stack);
  record_.chain->saves = save.saves;
  record_.last_save = LastSave{.at = save.at, .is_unfrozen = true};
  co_await store_without_vm();
  co_await audit(record_.actor(), "sandbox.pause", "no agent was running");
}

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

// Their steps.

/// Until the record says that it runs, the sandbox stays as it was, whatever happens to the new VM.
Task<> Sandbox::launch(bool confine, Clock::time_point asked_at) {
  Quotas::Share place = record_.status == kStarting ? std::move(share_)
                                                    : services_.quotas.take_sandbox(record_.tenant);
  VmOptions options = vm_options(Quotas::Check::kYes);
  options.asked_at = asked_at;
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
  if (confine) {
    first = guest::Confine{*record_.config.writable};
  }
  auto failure = co_await failure_of(ask_guest(*vm, std::move(first), std::move(wake_info)));
  if (!failure) {
    note_use();
    SandboxRecord next = record_;
    next.status = kRunning;
    next.error.clear();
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
          .earlier_console = record_.console};
}

/// However it ends, thaw() is due unless the VM is ended.
Task<> Sandbox::save(bool sync) {
  guest::Message freeze = guest::Freeze{sync};
  const auto failure = co_await failure_of(ask_guest(*vm_, std::move(freeze)));
  if (failure) {
    // A process that waits for its disk cannot be frozen.
    vm_->require_disk_space();
    rethrow(failure);
  }
  co_await vm_->save();
}

/// Pauses the sandbox if it runs. If that fails, it runs on.
Task<> Sandbox::save_and_end(Caller caller, std::string reason) {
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

/// A VM that cannot go on is ended, unless it only waits for room on the host's disk.
Task<> Sandbox::thaw(guest::Link link) {
  auto failure = co_await failure_of(vm_->resume());
  if (!failure) {
    WakeInfo wake_info{record_.id, link};
    failure = co_await failure_of(ask_guest(*vm_, guest::Ping(), std::move(wake_info)));
  }
  if (failure && is_due_to_full_disk(*failure)) {
    services_.background.start(thaw_later(shared_from_this(), vm_, link));
  } else if (failure) {
    vm_->end(*failure);
  }
}

Task<> Sandbox::store(SandboxRecord next, bool tells_fleet) {
  next.config.names = gateway_.names();
  next.sent_bytes = gateway_.sent_bytes();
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
  vm_.reset();
  share_ = charge_tenant(record_, services_.quotas);
  services_.note_change(record_.id);
  const auto failure = co_await failure_of(store(record_));
  if (failure) {
    log_warning(failure->what());
  }
}

Task<> Sandbox::audit(const Caller& caller, std::string_view action, std::string_view reason) {
  return services_.record_audit(caller, action, record_.audit_details(reason));
}

void Sandbox::note_use() {
  record_.used_at = Clock::wall();
  expiry_.reschedule();
}

// Background tasks.

Task<> Sandbox::watch(SandboxRef self, std::shared_ptr<Vm> vm) {
  co_await vm->until_gone();
  vm.reset();
  co_await self->exclusively(self->do_notice_crash());
}

Task<> Sandbox::thaw_later(SandboxRef self, std::shared_ptr<Vm> vm, guest::Link link) {
  do {
    co_await sleep_for(250ms);
  } while (vm->is_disk_full());
  const AsyncMutex::Lock lock = co_await self->mutex_.lock();
  if (self->vm_ == vm && !vm->ending()) {
    co_await uninterrupted(self->thaw(link));
  }
}

Task<> Sandbox::run_timers(SandboxRef self) {
  const std::function<Task<>()> check = [&] { return self->exclusively(self->do_expire()); };
  co_await first_of(self->expiry_.run(check), self->keep_gateway_stored());
}

/// The next agent needs the gateway's state if this one is killed.
Task<> Sandbox::keep_gateway_stored() {
  while (true) {
    co_await gateway_.until_changed();
    const auto failure = co_await failure_of(exclusively(do_store_gateway()));
    co_await sleep_for(kGatewayStoringInterval);
    if (failure) {
      log_warning(failure->what());
    }
  }
}

}  // namespace mayfly::agent
