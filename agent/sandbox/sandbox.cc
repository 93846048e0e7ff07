#include "agent/sandbox/sandbox.h"

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/fleet/fleet.h"
#include "agent/gateway/network_options.h"
#include "agent/guest/guest_request.h"
#include "agent/store/full_disk.h"
#include "agent/store/keys.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace guest = protocol::guest;
using base::ErrorKind;
using enum SandboxStatus;

/// How long to leave a gateway that has just been stored.
constexpr auto kGatewayStoringInterval = 5s;

}  // namespace

Sandbox::Sandbox(Services& services, SandboxRecord record, gateway::Secrets secrets,
                 Quotas::Share share, std::function<void(const Sandbox&)> on_deleted)
    : services_(services),
      record_(std::move(record)),
      share_(std::move(share)),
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
                .sent_bytes = record_.sent_bytes}) {
  if (!share_) {
    charge_tenant();
  }
}

SandboxStatus Sandbox::status() const {
  return (vm_ && vm_->ending()) || is_stranded() ? kFailed : record_.status;
}

std::string Sandbox::error() const {
  if (is_stranded()) {
    return fmt::format("its host, {}, has stopped answering", host().name);
  }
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

base::Json Sandbox::audit_details() const {
  base::Json details = {{"sandbox", record_.id},
                        {"template", record_.config.spec.template_name},
                        {"digest", record_.digest}};
  if (!record_.from_snapshot.empty()) {
    details["from_snapshot"] = record_.from_snapshot;
  }
  return details;
}

// What callers ask for.

Task<> Sandbox::in_turn(Task<> change) {
  const auto self = shared_from_this();
  const AsyncMutex::Lock lock = co_await mutex_.lock();
  co_await uninterrupted(std::move(change));
}

Task<> Sandbox::start(const Caller& caller, bool confine) {
  return in_turn(do_start(caller, confine));
}

Task<Sandbox::Use> Sandbox::use(const Caller& caller) {
  Use use(shared_from_this());
  co_await in_turn(do_resume(caller, Clock::now(), use.vm_));
  co_return use;
}

Task<> Sandbox::pause(const Caller& caller) { return in_turn(do_pause(caller)); }

Task<> Sandbox::pause_for_stop() { return in_turn(do_pause_for_stop()); }

Task<Stack> Sandbox::capture() {
  const Use use(shared_from_this());
  Stack stack;
  co_await in_turn(do_capture(stack, false));
  co_return stack;
}

Task<Stack> Sandbox::capture_disk(const Caller& caller) {
  const Use use(shared_from_this());
  Stack stack;
  co_await in_turn(do_capture_disk(caller, stack));
  co_return stack;
}

Task<> Sandbox::set_policy(const Caller& caller, gateway::Policy policy) {
  require(caller, Scope::kEgress);
  if (record_.unplugged) {
    base::fail(ErrorKind::kConflict, "the sandbox was created with \"network\": false");
  }
  co_await services_.require_network_for(policy);
  Amendment change = [&](SandboxRecord& next, base::Json& details) {
    details["egress"] = to_json(policy);
    next.config.policy = policy;
  };
  co_await amend(caller, "egress.policy", std::move(change));
}

Task<> Sandbox::amend(const Caller& caller, std::string action, Amendment change) {
  const Use use(shared_from_this());
  co_await in_turn(do_amend(caller, action, change));
}

Task<> Sandbox::until_deleted() {
  while (record_.status != kDeleted) {
    co_await deleted_.wait();
  }
}

Task<> Sandbox::remove(const Caller& caller, std::string reason) {
  return in_turn(do_remove(caller, std::move(reason)));
}

// The changes.

Task<> Sandbox::do_start(const Caller& caller, bool confine) {
  co_await launch(confine, Clock::now());
  services_.background.start(look_after(shared_from_this()));
  base::Json details = audit_details();
  add_network_details(details, record_.config.policy, secrets());
  co_await services_.record_audit(caller, "sandbox.create", details);
}

Task<> Sandbox::do_resume(const Caller& caller, Clock::time_point asked_at,
                          std::shared_ptr<Vm>& vm) {
  require_alive();
  if (record_.status == kPaused) {
    co_await launch(false, asked_at);
    co_await services_.record_audit(caller, "sandbox.resume", audit_details());
  }
  vm = vm_;
}

Task<> Sandbox::do_pause(const Caller& caller) {
  require_alive();
  if (record_.status == kRunning) {
    check_room_to_save();
    require_fleet();
    co_await save_and_end(caller, "a client asked for that");
  }
  co_await publish();
}

Task<> Sandbox::do_pause_for_stop() {
  require_alive();
  if (record_.status == kRunning) {
    const Caller caller = nobody();
    co_await save_and_end(caller, "the agent stopped");
  }
}

Task<> Sandbox::save_and_end(const Caller& caller, std::string reason) {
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
  charge_tenant();
  base::Json details = audit_details();
  details["reason"] = reason;
  co_await services_.record_audit(caller, "sandbox.pause", details);
  co_await vm->until_gone();
}

Task<> Sandbox::do_capture_disk(const Caller& caller, Stack& stack) {
  std::shared_ptr<Vm> vm;
  co_await do_resume(caller, Clock::now(), vm);
  co_await do_capture(stack, true);
}

Task<> Sandbox::do_capture(Stack& stack, bool sync) {
  require_alive();
  check_room_to_save();
  // In its forks, processes would run before they are reseeded.
  if (record_.status == kPaused && record_.last_save && record_.last_save->is_unfrozen) {
    const Caller caller = nobody();
    std::shared_ptr<Vm> vm;
    co_await do_resume(caller, Clock::now(), vm);
    co_await save_and_end(caller, "it was resumed only to be saved again");
  }
  if (record_.status == kRunning) {
    const auto failure = co_await failure_of(save(sync));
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
  stack = record_.chain->stack;
}

Task<> Sandbox::do_amend(const Caller& caller, std::string_view action, const Amendment& change) {
  require_alive();
  require_fleet();
  SandboxRecord next = record_;
  base::Json details = audit_details();
  change(next, details);
  co_await store(std::move(next));
  gateway_.set_policy(record_.config.policy);
  co_await services_.record_audit(caller, action, details);
  co_await publish();
}

Task<> Sandbox::do_remove(const Caller& caller, std::string reason) {
  if (record_.status == kDeleted) {
    require_alive();
  }
  // A time limit holds even while etcd is out of reach. The record is then withdrawn later.
  if (services_.fleet) {
    const auto failure = co_await failure_of(services_.fleet->withdraw(record_.id, host().id));
    if (is_elsewhere() || !caller.key_id.empty()) {
      rethrow(failure);
    }
  }
  co_await drop(caller, "sandbox.delete", std::move(reason));
}

Task<> Sandbox::drop(const Caller& caller, std::string_view action, std::string reason) {
  if (!is_elsewhere()) {
    Store::Change change{SandboxRecord::kKind, record_.id};
    co_await services_.store.commit(std::move(change));
  }
  record_.status = kDeleted;
  record_.chain.reset();
  share_.reset();
  if (const std::shared_ptr<Vm> vm = std::move(vm_)) {
    vm->end({ErrorKind::kConflict, "the sandbox was deleted: " + reason});
  }
  expiry_.set({});
  deleted_.notify();
  on_deleted_(*this);
  base::Json details = audit_details();
  details["reason"] = reason;
  co_await services_.record_audit(caller, action, details);
}

Task<> Sandbox::do_store_gateway() {
  if (status() == kRunning) {
    // Other hosts need this only with a pause.
    const std::uint64_t published_in = published_in_;
    co_await store(record_);
    published_in_ = published_in;
  }
}

// Their steps.

/// Until the record says that it runs, it stays as it was, whatever happens to the new VM.
Task<> Sandbox::launch(bool confine, Clock::time_point asked_at) {
  Quotas::Share place = record_.status == kStarting ? std::move(share_)
                                                    : services_.quotas.take_sandbox(record_.tenant);
  VmOptions options = vm_options(Quotas::Check::kYes);
  options.asked_at = asked_at;
  if (services_.fleet) {
    co_await claim();
  } else {
    co_await services_.bring(record_.chain->stack);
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
    if (services_.fleet) {
      co_await vm->until_gone();
    }
    rethrow(failure);
  }
  vm_ = vm;
  share_ = std::move(place);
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

Task<> Sandbox::thaw_later(std::shared_ptr<Sandbox> self, std::shared_ptr<Vm> vm,
                           guest::Link link) {
  do {
    co_await sleep_for(250ms);
  } while (vm->is_disk_full());
  const AsyncMutex::Lock lock = co_await self->mutex_.lock();
  if (self->vm_ == vm && !vm->ending()) {
    co_await uninterrupted(self->thaw(link));
  }
}

Task<> Sandbox::store(SandboxRecord next) {
  next.config.names = gateway_.names();
  next.sent_bytes = gateway_.sent_bytes();
  co_await services_.store.commit(to_change(next));
  next.used_at = record_.used_at;
  record_ = std::move(next);
  published_in_ = 0;
  reschedule();
}

void Sandbox::require_alive() const {
  if (status() == kDeleted) {
    base::fail(ErrorKind::kNotFound, "the sandbox {} has been deleted", record_.id);
  }
  if (status() == kFailed && record_.last_save) {
    base::fail(ErrorKind::kConflict,
               "the sandbox {} has failed, and a resume takes it back to its last save, of {}. The "
               "cause: {}",
               record_.id, base::time_text(record_.last_save->at), error());
  }
  if (status() == kFailed) {
    base::fail(ErrorKind::kConflict, "the sandbox {} has failed: {}", record_.id, error());
  }
  if (is_elsewhere()) {
    base::fail(ErrorKind::kBusy, "the sandbox {} is changing hosts. Try again", record_.id);
  }
}

void Sandbox::charge_tenant() {
  Quotas& quotas = services_.quotas;
  if (record_.status == kRunning) {
    share_ = quotas.take_sandbox(record_.tenant, Quotas::Check::kNo);
    return;
  }
  const std::uint64_t bytes = weight_of(record_.config) + weight_of(record_.metadata) +
                              record_.secrets.size() + record_.console.size();
  share_ = quotas.take_record_bytes(record_.tenant, bytes, Quotas::Check::kNo);
}

void Sandbox::check_room_to_save() const {
  services_.quotas.check_stored(record_.tenant, services_.files.bytes_of(record_.tenant),
                                services_.files.total_bytes());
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

Task<> Sandbox::watch(std::shared_ptr<Sandbox> self, std::shared_ptr<Vm> vm) {
  co_await vm->until_gone();
  vm.reset();
  co_await self->in_turn(self->do_notice_crash());
}

Task<> Sandbox::look_after(std::shared_ptr<Sandbox> self) {
  co_await first_of(self->keep_time(), self->keep_gateway_stored());
}

/// For the next agent, should this one be killed.
Task<> Sandbox::keep_gateway_stored() {
  while (true) {
    co_await gateway_.until_changed();
    const auto failure = co_await failure_of(in_turn(do_store_gateway()));
    co_await sleep_for(kGatewayStoringInterval);
    if (failure) {
      log_warning(failure->what());
    }
  }
}

}  // namespace mayfly::agent
