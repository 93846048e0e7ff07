// Keeps this host's sandboxes and the fleet's records of them in step, and moves paused ones.
//
// A record names one host, and is marked as running before a VM is started for it. Only a record
// that is marked as paused can change hosts, and its VM had ended before that was written. Each of
// these is one transaction. So no timeout, partition or crash can make a sandbox run twice.
//
// Only a client can, by naming a new host for a sandbox whose own has no lease and takes no
// connection. If that host is alive after all, it drops its copy once it is back.
#pragma once

#include <map>
#include <set>
#include <string>

#include "agent/fleet/fleet.h"
#include "agent/sandbox/handles.h"
#include "agent/store/keys.h"

namespace mayfly::agent::fleet {

class Roaming {
 public:
  /// From then on `keys`, `snapshots`, `sandboxes` and the templates follow the fleet's records.
  Roaming(Services& services, Keys& keys, Snapshots& snapshots, Sandboxes& sandboxes);

  /// Until it is cancelled.
  Task<> run();
  /// An agent that is stopping uploads nothing more, since it may be back in a moment.
  void hold_still() { is_stopping_ = true; }

  /// Makes another host's paused sandbox this one's. False if it is not paused, or another host
  /// was quicker.
  Task<bool> take_over(std::string id);

  /// Makes the sandbox of a host that has gone a failed one of this host's, at the last save that
  /// was uploaded. Throws kConflict if that host still takes connections.
  Task<bool> rescue(std::string id);

  /// Takes no new sandbox from now on, and moves the persistent ones away.
  Task<FleetHandle::Drained> drain(Caller caller);

 private:
  void follow(const std::string& id, const base::Value* record);
  SandboxRecord read(const base::Value& json, gateway::Secrets& secrets);
  Task<> keep_in_step();
  Task<> publish_first_time();
  void settle_all();
  Task<> settle(std::string id, Task<> work);
  Task<> tidy_now_and_then();
  /// What a take-over accepts.
  enum class Taking : std::uint8_t { kPaused, kAlsoStranded };
  Task<bool> take_over(std::string id, Taking taking);
  Task<> do_take_over(std::string id, Taking taking, bool& is_taken);
  Task<> reclaim(std::string id);
  Task<std::string> move_away(Caller caller, SandboxRef sandbox);

  Services& services_;
  Fleet& fleet_;
  Sandboxes& sandboxes_;
  /// What the running sandboxes of other hosts count against their tenants.
  std::map<std::string, Quotas::Share> memory_elsewhere_;
  /// The sandboxes that are being settled or taken over.
  std::set<std::string> busy_;
  Signal freed_;
  std::string last_failure_;
  bool is_stopping_ = false;
};

}  // namespace mayfly::agent::fleet
