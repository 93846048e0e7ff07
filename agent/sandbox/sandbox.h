// One sandbox's state machine.
//
// Changes take turns, and one that has begun is not cancelled. Each is in the store before it is
// acknowledged. So a request sees a settled status, and a crash finds the old record or the new
// one.
#pragma once

#include <functional>
#include <memory>

#include "agent/sandbox/records.h"
#include "agent/sandbox/services.h"
#include "agent/store/caller.h"

namespace mayfly::agent {

/// Of a fleet.
struct HostName {
  std::string id;
  std::string name;
};

class Sandbox : public std::enable_shared_from_this<Sandbox> {
 public:
  static constexpr std::size_t kMaxUses = 256;

  /// Keeps the sandbox from being idle, for as long as a request is open.
  class Use {
   public:
    explicit Use(std::shared_ptr<Sandbox> sandbox);
    Use(Use&&) = default;
    ~Use();

    Sandbox& sandbox() const { return *sandbox_; }
    /// The VM that it had when the request got its turn.
    const std::shared_ptr<Vm>& vm() const { return vm_; }

   private:
    friend class Sandbox;
    std::shared_ptr<Sandbox> sandbox_;
    std::shared_ptr<Vm> vm_;
  };

  /// `share` is for a new one, which has been admitted with it. `on_deleted` runs once it is no
  /// longer in the store.
  Sandbox(Services& services, SandboxRecord record, gateway::Secrets secrets, Quotas::Share share,
          std::function<void(const Sandbox&)> on_deleted);

  /// As last stored. The two below also know of a crash that is still being recorded.
  const SandboxRecord& record() const { return record_; }
  SandboxStatus status() const;
  std::string error() const;

  std::chrono::seconds idle_time() const;
  std::shared_ptr<Console> console() const;
  const gateway::Secrets& secrets() const { return gateway_.secrets(); }
  gateway::Denials& denials() { return gateway_.denials(); }

  /// What every audit record about it says.
  base::Json audit_details() const;

  /// One of these two begins its life in this agent. A new sandbox may yet have to be confined. An
  /// old one gets the VMM that waited for it, if one did.
  Task<> start(const Caller& caller, bool confine);
  Task<> recover(std::unique_ptr<Vmm> waiting);

  /// Resumes it if it is paused.
  Task<Use> use(const Caller& caller);

  /// Also takes a failed one back to its last save, and then returns why it had failed. Nothing
  /// else does that, since the caller has to know that work has been undone.
  Task<std::optional<std::string>> resume(const Caller& caller);

  Task<> pause(const Caller& caller);
  /// Whatever its tenant's allowance, since a stopping agent has no other way to keep it.
  Task<> pause_for_stop();

  /// What it holds now, for a snapshot or a fork. It goes on as it was.
  Task<Stack> capture();
  /// The same, with a disk that is whole without the memory. Resumes it if need be.
  Task<Stack> capture_disk(const Caller& caller);

  Task<> update(const Caller& caller, std::function<void(Lifecycle&)> change);
  Task<> set_policy(const Caller& caller, gateway::Policy policy);

  /// Stores a change to the record, and audits it as `action`. `change` may throw, and may add to
  /// the audit record's details. A paused sandbox stays paused.
  using Amendment = std::function<void(SandboxRecord& record, base::Json& details)>;
  Task<> amend(const Caller& caller, std::string action, Amendment change);

  // In a fleet.

  /// Makes it a stand-in for another host's, which can only be described and removed.
  void place_on(HostName host) { elsewhere_ = std::move(host); }
  bool is_elsewhere() const { return elsewhere_.has_value(); }
  HostName host() const;

  /// Whether the fleet's record says what this host's does.
  bool is_published() const;
  /// Brings the fleet's record up to date. If that is gone, or another host's, drops the sandbox.
  Task<> settle_with_fleet();
  /// The same, for when the files of its last save have been uploaded.
  Task<> publish_save();
  /// For a stand-in, now and then. A host that has gone cannot end its own sandboxes.
  Task<> expire_without_host();

  Task<> until_deleted();
  Task<> remove(const Caller& caller, std::string reason);

 private:
  Task<> in_turn(Task<> change);

  // These run in turn.
  Task<> do_start(const Caller& caller, bool confine);
  Task<> do_recover(std::unique_ptr<Vmm> waiting);
  Task<> do_resume(const Caller& caller, Clock::time_point asked_at, std::shared_ptr<Vm>& vm);
  Task<> do_revive(const Caller& caller, Clock::time_point asked_at,
                   std::optional<std::string>& failure);
  Task<> do_pause(const Caller& caller);
  Task<> do_pause_for_stop();
  Task<> save_and_end(const Caller& caller, std::string reason);
  Task<> do_capture(Stack& stack, bool sync);
  Task<> do_capture_disk(const Caller& caller, Stack& stack);
  Task<> do_amend(const Caller& caller, std::string_view action, const Amendment& change);
  Task<> do_remove(const Caller& caller, std::string reason);
  Task<> do_settle();
  Task<> drop(const Caller& caller, std::string_view action, std::string reason);
  Task<> claim();
  Task<> publish();
  Task<> do_keep_time();
  Task<> measure_guest();
  Task<> pause_unasked(std::string reason);
  Task<> do_store_gateway();
  Task<> do_notice_crash();
  Task<> adopt(std::unique_ptr<Vmm> waiting);
  Task<> take_up_final_save();
  Task<> fail(std::string reason);
  Task<> launch(bool confine, Clock::time_point asked_at);
  Task<> save(bool sync = false);
  Task<> thaw(protocol::guest::Link link = protocol::guest::Link::kSame);
  Task<> store(SandboxRecord next);

  bool is_stranded() const;
  void require_alive() const;
  void require_fleet() const;
  void check_room_to_save() const;
  VmOptions vm_options(Quotas::Check check);
  Caller nobody() const { return {.tenant = record_.tenant}; }
  SandboxTimes times() const;
  std::optional<base::WallTime> next_measurement() const;
  void charge_tenant();
  void note_use();
  void reschedule();

  static Task<> watch(std::shared_ptr<Sandbox> self, std::shared_ptr<Vm> vm);
  static Task<> thaw_later(std::shared_ptr<Sandbox> self, std::shared_ptr<Vm> vm,
                           protocol::guest::Link link);
  static Task<> look_after(std::shared_ptr<Sandbox> self);
  Task<> keep_time();
  Task<> keep_gateway_stored();

  Services& services_;
  SandboxRecord record_;
  /// One of its tenant's sandboxes while it runs, and otherwise the bytes of its record.
  Quotas::Share share_;
  std::function<void(const Sandbox&)> on_deleted_;
  gateway::Gateway gateway_;
  std::shared_ptr<Vm> vm_;
  AsyncMutex mutex_;
  std::size_t uses_ = 0;
  Deadline expiry_;
  GuestActivity activity_;
  base::WallTime busy_at_;
  /// After a pause that failed.
  base::WallTime no_pause_before_;
  std::optional<base::WallTime> host_missed_since_;
  Signal deleted_;
  std::optional<HostName> elsewhere_;
  /// Which time that this host joined, since etcd may have been restored before the next. Zero if
  /// not.
  std::uint64_t published_in_ = 0;
};

}  // namespace mayfly::agent
