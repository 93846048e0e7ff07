// The state machine of one sandbox on this host. records.h shows its states.
//
// Changes run one at a time, and one that has begun is not cancelled. Each is in the store before
// it is acknowledged. So a request sees a settled status, and a crash finds the old record or the
// new one.
#pragma once

#include <functional>
#include <memory>

#include "agent/async/failure.h"
#include "agent/sandbox/expiry_timer.h"
#include "agent/sandbox/services.h"

namespace mayfly::agent {

using SandboxRef = std::shared_ptr<Sandbox>;

class Sandbox : public std::enable_shared_from_this<Sandbox> {
 public:
  static constexpr std::size_t kMaxUses = 256;

  /// Keeps the sandbox from being idle, for as long as a request is open.
  class Use {
   public:
    explicit Use(SandboxRef sandbox);
    Use(Use&&) = default;
    ~Use();

    Sandbox& sandbox() const { return *sandbox_; }
    /// The VM that it had when use() returned.
    const std::shared_ptr<Vm>& vm() const { return vm_; }

   private:
    friend class Sandbox;
    SandboxRef sandbox_;
    std::shared_ptr<Vm> vm_;
  };

  /// `share` is the quota that a new sandbox was admitted with. `on_deleted` runs once the sandbox
  /// is no longer in the store.
  Sandbox(Services& services, SandboxRecord record, gateway::Secrets secrets, Quotas::Share share,
          std::function<void(const Sandbox&)> on_deleted);

  /// As last stored. status() and error() also know of a crash that is still being recorded.
  const SandboxRecord& record() const { return record_; }
  SandboxStatus status() const;
  std::string error() const;

  bool is_in_use() const { return uses_ > 0; }
  std::shared_ptr<Console> console() const;
  const gateway::Secrets& secrets() const { return gateway_.secrets(); }
  gateway::Denials& denials() { return gateway_.denials(); }

  /// Starts a new sandbox. `confine` is whether its guest has yet to apply the `writable` list.
  Task<> start(const Caller& caller, bool confine) {
    return exclusively(do_start(caller, confine));
  }

  /// Starts expiry for a stored sandbox. start() does that for a new one.
  void start_timers() { services_.background.start(run_timers(shared_from_this())); }

  /// Resumes it if it is paused.
  Task<Use> use(const Caller& caller);
  /// Also takes a failed one back to its last save, and then returns why it had failed. Nothing
  /// else does that, since the caller has to know that work has been undone.
  Task<std::optional<std::string>> resume(const Caller& caller);

  Task<> pause(const Caller& caller) { return exclusively(do_pause(caller)); }
  /// Ignores the tenant's quota, since a stopping agent has no other way to keep the sandbox.
  Task<> pause_for_stop() {
    return exclusively(save_and_end(record_.actor(), "the agent stopped"));
  }

  /// Saves it for a snapshot or a fork, and leaves its status as it was. With `sync_for`, the disk
  /// is complete without the memory, and a paused sandbox is resumed for that caller.
  Task<LayerStack> capture(const Caller* sync_for = nullptr);

  /// Stores a change to the record, and audits it as `action`. `change` may throw, and may add to
  /// the audit record's details. A paused sandbox stays paused.
  using Amendment = std::function<void(SandboxRecord& record, base::Json& details)>;
  Task<> amend(const Caller& caller, std::string action, Amendment change);

  Task<> remove(const Caller& caller, std::string reason) {
    return exclusively(do_remove(caller, std::move(reason)));
  }
  Task<> until_deleted();

  /// Runs `change` once no other is running, and to its end. Recovery and the fleet build their
  /// changes from the four steps below, which must not be called in any other way.
  Task<> exclusively(Task<> change);

  /// Takes over the VM that an earlier agent left, or returns why it cannot. `survivor` may be
  /// null.
  Task<Failure> adopt(std::unique_ptr<Vmm> survivor);
  /// These two record that the VM has ended by itself, with or without a save.
  Task<> mark_paused(FinalSave::Made save);
  Task<> mark_failed(std::string reason);
  /// Deletes it from this host, and leaves the fleet's record alone.
  Task<> drop(Caller caller, std::string_view action, std::string reason);

 private:
  // The changes.
  Task<> do_start(const Caller& caller, bool confine);
  Task<std::shared_ptr<Vm>> do_use(const Caller& caller, Clock::time_point asked_at);
  Task<std::optional<std::string>> do_resume(const Caller& caller, Clock::time_point asked_at);
  Task<> do_pause(const Caller& caller);
  Task<LayerStack> do_capture(const Caller* sync_for);
  Task<> do_amend(const Caller& caller, std::string_view action, const Amendment& change);
  Task<> do_remove(Caller caller, std::string reason);
  Task<> do_expire();
  Task<> do_notice_crash();
  Task<> do_store_gateway();

  // Their steps.
  Task<> launch(bool confine, Clock::time_point asked_at);
  VmOptions vm_options(Quotas::Check check);
  Task<> save(bool sync = false);
  Task<> save_and_end(Caller caller, std::string reason);
  Task<> thaw(protocol::guest::Link link = protocol::guest::Link::kSame);
  Task<> store(SandboxRecord next, bool tells_fleet = true);
  Task<> store_without_vm();
  Task<> audit(const Caller& caller, std::string_view action, std::string_view reason = {});
  void require_alive() const { agent::require_alive(record_, status(), error()); }
  void note_use();

  // Background tasks, which keep the sandbox alive.
  static Task<> watch(SandboxRef self, std::shared_ptr<Vm> vm);
  static Task<> thaw_later(SandboxRef self, std::shared_ptr<Vm> vm, protocol::guest::Link link);
  static Task<> run_timers(SandboxRef self);
  Task<> keep_gateway_stored();

  Services& services_;
  SandboxRecord record_;
  Quotas::Share share_;
  std::function<void(const Sandbox&)> on_deleted_;
  gateway::Gateway gateway_;
  std::shared_ptr<Vm> vm_;
  AsyncMutex mutex_;
  std::size_t uses_ = 0;
  ExpiryTimer expiry_{services_.config, record_, uses_};
  Signal deleted_;
};

}  // namespace mayfly::agent
