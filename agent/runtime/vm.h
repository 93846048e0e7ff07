// A running VM, and all that it holds: its VMM, its memory in the budget and the quota, its network
// and the files of its saves. Runtime makes it, and dropping it kills it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "agent/gateway/gateway.h"
#include "agent/runtime/admission.h"
#include "agent/runtime/final_save.h"
#include "agent/runtime/guest_time.h"
#include "agent/runtime/pool.h"
#include "agent/runtime/quotas.h"
#include "agent/runtime/vm_source.h"
#include "agent/runtime/vmm.h"
#include "protocol/guest.h"

namespace mayfly::agent {

class Runtime;

enum class Saving : std::uint8_t {
  /// The VM is thrown away, so nothing tracks its writes.
  kNever,
  /// For a bake or a rehearsal. It has no network, and does not run again after Vm::save_to().
  kOnce,
  /// It starts from a LayerStack, adds a layer with each Vm::save(), and outlives the agent.
  kPersistent,
};

/// When a VM's sandbox may be paused to free its memory.
enum class Pausing : std::uint8_t { kNever, kAsLastResort, kWhenIdle };

/// Whether a VM's vCPUs are stopped for lack of memory.
enum class Hold : std::uint8_t {
  kNone,
  /// Room is being made. The time does not count against the guest.
  kWaiting,
  /// No room can be made. The time counts, so that requests end, and their errors say why.
  kStuck,
};

struct VmOptions {
  VmSpec spec;
  VmSource source;
  Saving saving = Saving::kNever;
  /// Whether it may take what was started ahead: a restored VM, or else a spare VMM process.
  bool uses_pool = true;
  /// Whether more VMs will start from the same source. If not, no VM is restored ahead from it.
  bool is_source_reused = true;
  protocol::control::Paging paging = protocol::control::Paging::kForWake;
  /// Takes the guest's writes, unless the VM is persistent. The default is a scratch file.
  base::Fd private_layer;
  /// The wait for admission is limited from this time, or else from when it begins.
  std::optional<Clock::time_point> asked_at;

  // The VM drops these two as soon as it stops running.

  /// The VM's memory in its tenant's quota.
  Quotas::Share quota;
  /// Serves the guest's network, which is made when the guest sends its first packet. Most never
  /// do. Without a gateway, the VM is unplugged.
  std::shared_ptr<gateway::Gateway> gateway;

  // For a persistent VM.

  std::string sandbox_id;
  /// Whose share of the host it uses, and whose storage its saves count against. Any VM may have
  /// one.
  std::string tenant;
  /// What the console held when the VM was saved.
  std::string earlier_console;
  /// These two are called only until the VM ends. `pause` may find that it must not after all.
  std::function<Pausing()> pausing;
  std::function<Task<>()> pause;
};

/// What a record has to say about a persistent VM. Its files are named after the run and the number
/// of the save, so an agent that adopts it can find what was saved but never recorded.
struct SnapshotChain {
  /// What its next save will lie on.
  LayerStack stack;
  /// Random, and new with every restore.
  std::string run;
  std::uint64_t saves = 0;
};

/// What a VM has done since it started, as the host counts it.
struct GuestActivity {
  base::WallTime measured_at;
  std::chrono::nanoseconds cpu_time{};
  std::uint64_t disk_bytes = 0;
  std::uint64_t network_frames = 0;
};

class Vm : public std::enable_shared_from_this<Vm> {
 public:
  struct Startup {
    bool is_pooled = false;
    /// From started_at() until the VMM said that the vCPUs run.
    Clock::duration duration{};
    /// The VMM's own account of that time. Empty for a pooled VM.
    std::vector<protocol::control::Phase> phases;
  };

  Vm(Runtime& runtime, VmOptions options, std::unique_ptr<Vmm> vmm);
  Vm(const Vm&) = delete;
  ~Vm();

  const VmSpec& spec() const { return options_.spec; }
  const std::shared_ptr<Console>& console() const { return vmm_->console(); }
  /// When it was admitted.
  Clock::time_point started_at() const { return vmm_->started_at(); }

  bool is_plugged() const { return is_plugged_; }
  /// What the guest is told about its network when it is first woken.
  protocol::guest::Link link() const;

  /// A connection to mayfly-guest, which may be written before the VM has started.
  Stream connect() { return vmm_->connect(); }
  Stream connect_until_killed() { return vmm_->connect_until_killed(); }
  GuestClock clock() const;
  Task<protocol::control::Done> measure() { return ask(protocol::control::Measure()); }
  Task<GuestActivity> activity();
  /// Of its VMM's process. A persistent VM keeps the last reading once it has ended.
  std::chrono::nanoseconds cpu_time() const;
  /// The pages that its guest has touched, with those that were mapped ahead for it.
  Task<snapshot::WorkingSet> touched_pages();

  /// Whether its guest is waiting for room on the host's disk.
  bool is_disk_full() const { return !ending_ && vmm_->is_disk_full(); }
  /// Throws if so, or if its guest is waiting for memory that the host cannot free.
  void require_room() const;

  /// What the host holds for it, as last measured and as it is now. Zero once it has ended.
  std::uint64_t memory_bytes() const;
  std::uint64_t measure_memory();
  /// What its spill file took on the disk after the last spill.
  std::uint64_t spilled_bytes() const { return spilled_bytes_; }
  /// A request has begun or ended. It may grow now, and is the last to be paused.
  void note_use();
  /// How long its guest has stood still for lack of memory.
  Clock::duration time_held() const { return time_held_.total(); }

  /// Throws kGuestFailed, "the guest <what>".
  [[noreturn]] void fail(std::string_view what) const;
  /// The same after a short wait, because a crash that the VMM reports is the better message.
  Task<> blame_guest(std::string what);

  /// Runs `work`, but throws as soon as the VM ends.
  Task<> during(Task<> work) { return first_of(until_ended(), std::move(work)); }

  /// Kills the VMM and waits until it has exited, and so has closed its files.
  Task<> kill();

  // For Pressure. These are in vm_pressure.cc.

  /// Null once it has ended.
  Account* account() const { return ending_ ? nullptr : vmm_->account(); }
  void set_hold(Hold hold);
  /// Moves its memory to a file, as far as the VMM can.
  Task<> spill();
  Pausing pausing() const { return options_.pausing ? options_.pausing() : Pausing::kNever; }
  Task<> pause_sandbox();

  // For a VM that is not persistent.

  /// Runs `work` and serves the VM's network, but throws as soon as the start fails, the guest
  /// stops or the VMM dies. Call it once, and do everything else with the VM inside `work`.
  Task<> supervise(Task<> work);
  Task<> until_started();
  bool has_started() const { return has_started_; }
  /// Complete once it has started.
  const Startup& startup() const { return startup_; }
  /// After a ColdBoot, waits until mayfly-guest takes connections.
  Task<> until_booted();
  /// Stops the vCPUs for good, saves the VM and seals its private layer.
  Task<> save_to(protocol::control::Save files);

  // For a persistent VM.

  const SnapshotChain& chain() const { return saves_->chain; }
  /// Takes the guest's writes until the next save.
  const FileRef& private_layer() const { return saves_->private_layer; }
  /// The time of this agent's last save().
  base::WallTime saved_at() const { return saves_->saved_at; }

  /// Why it has ended, if it has.
  const std::optional<base::Error>& ending() const { return ending_; }
  /// Kills it. Whatever is waiting for it then throws `reason`.
  void end(const base::Error& reason);
  Task<> until_gone();

  // These run one at a time, and must not be cancelled.

  /// Stops the vCPUs and adds a layer to the stack. However it ends, resume() is due.
  Task<> save();
  Task<> resume();
  /// Makes what was saved fit for a record to refer to.
  Task<> seal();
  void note_recorded() { saves_->unrecorded.clear(); }

 private:
  friend class Runtime;

  struct Saves {
    SnapshotChain chain;
    FinalSave final_save;
    FileRef private_layer;
    /// The next agent would need these, even if they have been merged away.
    std::vector<FileRef> unrecorded;
    base::WallTime saved_at;
  };

  void send_start(bool is_pooled);
  Task<> take_network();
  Task<> wait_for_network();
  Task<> serve_network();
  Task<protocol::control::Done> ask(protocol::control::Request request);
  Task<protocol::control::Done> answer();
  Task<> until_ended();

  // These are in vm_pressure.cc.
  void note_started();
  void update_clocks();
  Task<> stop_or_run();
  static Task<> apply_hold(std::shared_ptr<Vm> self);
  void credit_guest();

  // These are in vm_persistence.cc.
  void persist(SnapshotChain chain);
  static Task<> supervise_until_gone(std::shared_ptr<Vm> self);
  Task<> restore(PooledVm pooled);
  FileRef file(std::uint64_t save, const char* part) const;
  void count_save();
  Task<> restack();
  Task<> sync_unrecorded();
  Path socket() const;
  Task<> rejoin();

  Runtime& runtime_;
  VmOptions options_;
  std::unique_ptr<Vmm> vmm_;
  bool is_plugged_;
  /// Whether the source is more than a template, whose guest has no connections to lose.
  bool may_have_connections_;
  std::optional<Network> network_;
  /// Held until the VMM gets them.
  std::vector<base::Fd> taps_;
  std::optional<Saves> saves_;

  Startup startup_;
  bool has_started_ = false;
  /// The VMM answers in the order of the requests, so only one task may wait for an answer.
  AsyncMutex asking_;
  std::optional<base::Error> ending_;
  bool is_gone_ = false;
  mutable std::chrono::nanoseconds cpu_time_{};
  std::uint64_t spilled_bytes_ = 0;
  Signal changed_;

  // Each of these stops the vCPUs.
  bool is_saving_ = false;
  bool is_spilling_ = false;
  Hold hold_ = Hold::kNone;
  /// What clock() leaves out.
  TimeTally time_stood_;
  TimeTally time_held_;
  /// How much of that the guest has been told of.
  Clock::duration time_credited_{};
};

}  // namespace mayfly::agent
