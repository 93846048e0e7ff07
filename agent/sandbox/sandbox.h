// The state machine of one sandbox on this host. records.h shows its states.
//
// Changes run one at a time, and one that has begun is not cancelled. Each is in the store before
// it is acknowledged. So a request sees a settled status, and a crash finds the old record or the
// new one.
#pragma once

#include <functional>
#include <memory>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/sandbox/expiry_timer.h"
#include "agent/sandbox/services.h"

namespace mayfly::agent {

using SandboxRef = std::shared_ptr<Sandbox>;

struct LaunchOptions {
  /// Whether the guest has yet to apply the `writable` list.
  bool confine = false;
  /// Whether it starts from a template or a snapshot, which the pool may have a VM of.
  bool is_source_reused = false;
};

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
  const gateway::Gateway& gateway() const { return gateway_; }
  /// Null unless it runs. Good until the next co_await.
  Vm* running_vm() const { return vm_ && !vm_->ending() ? vm_.get() : nullptr; }
  /// Of all the VMMs that it has had.
  std::chrono::nanoseconds cpu_time() const;

  /// Starts expiry for a stored sandbox. start() does that for a new one.
  void start_timers() { services_.background.start(run_timers(shared_from_this())); }
  void stop_timers() { expiry_.stop(); }
  Task<> until_deleted();
  /// Resumes it if it is paused.
  Task<Use> use(const Caller& caller);

  /// Every change takes one of these, so it can be run only by the two functions below.
  class Locked {
    friend class Sandbox;
    explicit Locked() = default;
  };

  /// Runs a change, such as &Sandbox::pause, once no other is running, and to its end.
  auto exclusively(auto change, auto&&... args) {
    return run(shared_from_this(), false,
               std::invoke(change, *this, Locked(), std::forward<decltype(args)>(args)...));
  }
  /// The same, and it counts as a Use, also while it waits. For resume(), capture() and amend().
  auto use_exclusively(auto change, auto&&... args) {
    return run(shared_from_this(), true,
               std::invoke(change, *this, Locked(), std::forward<decltype(args)>(args)...));
  }

  /// Starts a new sandbox.
  Task<> start(Locked, const Caller& caller, LaunchOptions how);
  /// Brings a stored sandbox back into service. If its record says that it runs, it adopts
  /// `survivor`. Failing that, it is paused at the save that its VMM made last, or it has failed.
  Task<> recover(Locked, std::unique_ptr<Vmm> survivor);
  /// Also takes a failed one back to its last save, and then returns why it had failed. Nothing
  /// else does that, since the caller has to know that work has been undone.
  Task<std::optional<std::string>> resume(Locked, const Caller& caller, Clock::time_point asked_at);
  Task<> pause(Locked, const Caller& caller);
  /// Pauses it if it runs, whatever the tenant's quota. If that fails, it runs on.
  Task<> save_and_end(Locked, Caller caller, std::string reason);
  /// Saves it for a snapshot or a fork, and leaves its status as it was. With `sync_for`, the disk
  /// is complete without the memory, and a paused sandbox is resumed for that caller.
  Task<LayerStack> capture(Locked, const Caller* sync_for);

  /// Sends a running guest the time. It does not count as a use.
  Task<> set_clock(Locked);

  /// Stores a change to the record, and audits it as `action`. `change` may throw, and may add to
  /// the audit record's details. A paused sandbox stays paused.
  using Amendment = std::function<void(SandboxRecord& record, base::Json& details)>;
  Task<> amend(Locked, const Caller& caller, std::string action, Amendment change);

  Task<> remove(Locked, Caller caller, std::string reason);
  /// Deletes it from this host, and leaves the fleet's record alone.
  Task<> drop(Locked, Caller caller, std::string_view action, std::string reason);

 private:
  template <typename T>
  static Task<T> run(SandboxRef self, bool is_use, Task<T> change) {
    const std::optional<Use> use = is_use ? std::make_optional<Use>(self) : std::nullopt;
    const AsyncMutex::Lock lock = co_await self->mutex_.lock();
    if constexpr (std::is_void_v<T>) {
      co_await uninterrupted(std::move(change));
    } else {
      T result;
      co_await uninterrupted(into(result, std::move(change)));
      co_return result;
    }
  }

  // The changes that it makes by itself.
  Task<std::shared_ptr<Vm>> ensure_running(Locked, const Caller& caller,
                                           Clock::time_point asked_at);
  Task<> expire(Locked);
  Task<> pause_for_room(Locked);
  Task<> notice_crash(Locked);

  // The steps of changes.
  Task<> launch(LaunchOptions how, Clock::time_point asked_at);
  VmOptions vm_options(Quotas::Check check);
  Task<> save(bool sync = false);
  Task<> thaw(protocol::guest::Link link = protocol::guest::Link::kSame);
  Task<> store(SandboxRecord next, bool tells_fleet = true);
  Task<> adopt(std::unique_ptr<Vmm> survivor);
  Task<> use_final_save(std::string why_lost);
  Task<> mark_failed(std::string reason);
  Task<> store_without_vm();
  Task<> audit(const Caller& caller, std::string_view action, std::string_view reason = {}) {
    return services_.record_audit(caller, action, record_.audit_details(reason));
  }
  void require_alive() const { agent::require_alive(record_, status(), error()); }
  void note_use();
  Pausing pausing() const;

  // Background tasks, which keep the sandbox alive.
  static Task<> watch(SandboxRef self, std::shared_ptr<Vm> vm);
  static Task<> thaw_later(SandboxRef self, std::shared_ptr<Vm> vm, protocol::guest::Link link);
  static Task<> run_timers(SandboxRef self);
  Task<> keep_gateway_stored();
  Task<> keep_counters_stored();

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
