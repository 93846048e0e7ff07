// A sandbox's VMM while it runs: from a restore or an adoption until a pause, a deletion or a
// crash.
//
// Its files are named after its run and the number of its saves. An agent that adopts it therefore
// needs only that number to find what was saved but never recorded.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "agent/gateway/gateway.h"
#include "agent/runtime/final_save.h"
#include "agent/runtime/guest_time.h"
#include "agent/runtime/launcher.h"
#include "agent/runtime/networks.h"
#include "agent/runtime/quotas.h"
#include "agent/sandbox/lifecycle.h"
#include "agent/store/stack.h"
#include "protocol/guest.h"

namespace mayfly::agent {

/// What a VM is, as far as a record has to say.
struct SnapshotChain {
  /// What its next save will lie on.
  Stack stack;
  /// Random, and new with every restore.
  std::string run;
  std::uint64_t saves = 0;
};

/// A template has no connections to lose, so its guests are spared the search for them.
protocol::guest::Link link_after_restore(bool is_plugged, const Stack& stack);

class Vm {
 public:
  struct Parts {
    Launcher::Handle vmm;
    Quotas::Share memory;
    Files& files;
    std::string tenant;
    VmSpec spec;
    SnapshotChain chain;
    /// Where the next agent finds it.
    Path socket;
    /// How long it waits for that agent, before it makes its final save and ends.
    std::chrono::seconds patience;
    gateway::Gateway& gateway;
    /// Without it, the VM is unplugged.
    std::optional<Network> network;
  };

  explicit Vm(Parts parts);
  Vm(const Vm&) = delete;

  /// Must run for as long as anything else is called. Ends once the VMM has gone.
  Task<> live();

  const SnapshotChain& chain() const { return parts_.chain; }
  /// Of the last save() of this agent's.
  base::WallTime saved_at() const { return saved_at_; }
  const VmSpec& spec() const { return parts_.spec; }
  const std::shared_ptr<Console>& console() const { return parts_.vmm->console(); }

  /// Why it runs no more.
  const std::optional<base::Error>& ending() const { return ending_; }

  /// Kills it. Whatever is waiting for it then throws `reason`.
  void end(const base::Error& reason);
  Task<> until_gone();

  /// Runs `work`, but throws as soon as the VM ends.
  Task<> during(Task<> work);

  /// A connection to mayfly-guest.
  Stream connect();
  GuestClock clock() const;
  bool is_plugged() const { return plugged_; }

  /// Whether its guest is waiting for room on the host's disk.
  bool is_disk_full() const { return !ending_ && parts_.vmm->is_disk_full(); }
  /// Throws if so.
  void require_disk_space() const;

  /// Throws kGuestFailed, "the guest <what>", unless the VM is about to end for a better reason.
  Task<> blame_guest(std::string what);

  // One at a time, and not to be cancelled.

  /// Starts a blank VMM. From then on it outlives the agent.
  Task<> restore();
  /// Catches up with an adopted VMM, gives it its new network, and leaves it paused.
  Task<> rejoin();
  /// Stops the vCPUs and adds a layer to the stack. However it ends, resume() is due.
  Task<> save();
  Task<> resume();
  Task<GuestActivity> activity();
  /// Makes what was saved fit for a record to refer to.
  Task<> seal();
  void note_recorded() { unrecorded_.clear(); }

 private:
  Task<protocol::control::Done> ask(protocol::control::Request request);
  Task<protocol::control::Done> answer();
  Task<> until_ended();
  Task<> serve_network();
  FileRef file(std::uint64_t save, const char* part) const;
  void count_save();
  Task<> restack();
  Task<> sync_unrecorded();

  Parts parts_;
  const bool plugged_;
  /// Until the VMM has it.
  std::vector<base::Fd> taps_;
  FileRef private_layer_;
  FinalSave final_save_;
  base::WallTime saved_at_;
  /// The next agent would need these, even if they have been merged away.
  std::vector<FileRef> unrecorded_;
  std::optional<base::Error> ending_;
  bool gone_ = false;
  Signal changed_;
  Clock::duration held_for_{};
  std::optional<Clock::time_point> held_since_;
};

}  // namespace mayfly::agent
