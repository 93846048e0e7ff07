// Moves sandboxes to this host, and keeps those that it has in step with the fleet's records.
// ownership.h has the rules.
#pragma once

#include "agent/async/keyed_mutex.h"
#include "agent/fleet/ownership.h"
#include "agent/sandbox/host_state.h"

namespace mayfly::agent::fleet {

class Roaming {
 public:
  Roaming(HostState& host, Registry& registry, Membership& hosts, Ownership& ownership)
      : services_(host.services),
        sandboxes_(host.sandboxes),
        registry_(registry),
        hosts_(hosts),
        ownership_(ownership) {}

  /// Publishes the sandbox. If the fleet's record is gone or names another host, drops it instead.
  Task<> reconcile(const SandboxRef& sandbox) {
    return sandbox->exclusively(std::bind_front(&Roaming::publish_or_drop, this));
  }
  /// Starts that for each sandbox that needs it, and deals with records that have no sandbox here.
  void reconcile_all();
  /// Logs a failure of `work`, and then waits with the lock held, which delays the next try.
  Task<> back_off_on_failure(Task<> work, KeyedMutex::Lock lock);

  /// Makes another host's paused sandbox this one's. Returns false if it is not paused, or another
  /// host was quicker. With `rescue`, the sandbox of a host that has no lease is taken too, as a
  /// failed one at the last save that was uploaded.
  Task<bool> take_over(std::string id, bool rescue = false);

 private:
  Task<> publish_or_drop(Sandbox& sandbox, Sandbox::Locked locked);
  Task<> reclaim(std::string id);
  Task<bool> do_take_over(std::string id, bool rescue);

  Services& services_;
  Sandboxes& sandboxes_;
  Registry& registry_;
  Membership& hosts_;
  Ownership& ownership_;
  /// Locked for the sandboxes that are being reconciled or taken over.
  KeyedMutex busy_;
  std::string last_failure_;
};

}  // namespace mayfly::agent::fleet
