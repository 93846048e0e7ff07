// The parts of the agent that calls, sandboxes and snapshots all use.
#pragma once

#include "agent/async/task_group.h"
#include "agent/config/config.h"
#include "agent/gateway/authority.h"
#include "agent/net/dialer.h"
#include "agent/runtime/runtime.h"
#include "agent/sandbox/fleet_hooks.h"
#include "agent/store/audit/audit_log.h"
#include "agent/store/files.h"
#include "agent/store/store.h"
#include "agent/store/vault.h"
#include "agent/templates/kept_templates.h"
#include "agent/templates/templates.h"
#include "agent/templates/tenant_templates.h"

namespace mayfly::agent {

/// Each member uses only those above it.
struct Services {
  Services(Config settings, Spawner& spawner, Builder builder, FileJobs file_jobs, Dialer machine);

  /// Comes before every restore of a stack. Fetches the files that this host lacks, and throws
  /// kCorrupt if one is damaged and the fleet has no better copy.
  Task<> fetch_and_verify(const LayerStack& stack);

  // On one host, these four do nothing. FleetHooks describes them.
  Task<> catch_up() const;
  void require_fleet() const;
  void note_change(const std::string& sandbox_id) const;
  void distrust(const LayerStack& stack) const;

  /// Stores a key, a snapshot or a tenant's template: in the fleet, or on one host in `store`.
  Task<> commit_shared(Store::Change change);
  /// Throws if the tenant's or the host's stored files are over their limit.
  void check_room_to_store(const std::string& tenant);

  /// Makes the audit record at once, even for a caller that has been cancelled, and waits until it
  /// is on the disk. The action has already happened, so a failure is only logged.
  Task<> record_audit(const Caller& caller, std::string_view action, const base::Json& details);

  /// Throws kConflict if the policy allows anything, and this host can give a sandbox no network.
  Task<> require_network_for(const gateway::Policy& policy);

  const Config config;
  const Dialer dialer;
  const std::function<Task<HostDisk>()> measure_disk;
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
  /// Counts descriptors and files for the operator, who should not have to wait behind saves.
  Worker counter;
  /// The VMs of the one-shot calls that are under way, by id.
  std::map<std::string, std::weak_ptr<Vm>> running_calls;
  /// Null on one host.
  FleetHooks* fleet = nullptr;
};

}  // namespace mayfly::agent
