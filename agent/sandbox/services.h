// The parts of the agent that calls, sandboxes and snapshots all draw on.
#pragma once

#include "agent/async/task_group.h"
#include "agent/config/config.h"
#include "agent/config/fleet_config.h"
#include "agent/gateway/authority.h"
#include "agent/net/dialer.h"
#include "agent/runtime/runtime.h"
#include "agent/store/audit/audit_log.h"
#include "agent/store/files.h"
#include "agent/store/store.h"
#include "agent/store/vault.h"
#include "agent/templates/kept_templates.h"
#include "agent/templates/templates.h"
#include "agent/templates/tenant_templates.h"

namespace mayfly::agent {

namespace fleet {
class Fleet;
}

/// Each uses only those above it.
struct Services {
  Services(Config settings, Spawner& spawner, Builder builder, Keeper keeper, Dialer machine,
           std::optional<FleetConfig> fleet_config);
  ~Services();

  /// Comes before every restore of a stack. Fetches the files that this host lacks, and throws
  /// kCorrupt if one is damaged and the fleet has no better copy.
  Task<> bring(const Stack& stack);

  // On one host, these two do nothing.

  /// Learns what other hosts have done. Throws kBusy if it cannot.
  Task<> catch_up() const;
  std::uint64_t fetched_bytes() const;
  /// Has its files fetched again, since one is damaged.
  void distrust(const Stack& stack) const;

  /// Makes the record at once, even for a caller that has been cancelled, and waits until it is on
  /// the disk. What it tells of has happened, so a failure is only logged.
  Task<> record_audit(const Caller& caller, std::string_view action, const base::Json& details);

  /// Throws kConflict if the policy allows anything, and this host can give a sandbox no network.
  Task<> require_network_for(const gateway::Policy& policy);

  const Config config;
  const Dialer dialer;
  TaskGroup background;
  Store store;
  Files files;
  AuditLog audit;
  Quotas quotas;
  Vault vault;
  gateway::Authority authority;
  Runtime runtime;
  Templates templates;
  KeptTemplates kept_templates;
  TenantTemplates tenant_templates;
  /// Null on one host.
  std::unique_ptr<fleet::Fleet> fleet;
};

}  // namespace mayfly::agent
