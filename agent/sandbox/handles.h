// What a caller can do with calls, snapshots, templates, keys, the audit log and the hosts, once
// SandboxService has authorized it. A handle must outlive the tasks that its methods return.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "agent/gateway/decision.h"
#include "agent/runtime/usage.h"
#include "agent/sandbox/disk_report.h"
#include "agent/sandbox/metrics.h"
#include "agent/sandbox/request_context.h"
#include "agent/sandbox/sandbox_handle.h"
#include "agent/store/keys.h"

namespace mayfly::agent {

class Handle {
 public:
  Handle(HostState& host, RequestContext& context) : host_(host), context_(context) {}

 protected:
  const Caller& caller() const { return context_.caller; }

  HostState& host_;
  RequestContext& context_;
};

class CallsHandle : public Handle {
 public:
  using Handle::Handle;

  /// Runs the call in a VM of its own, which is destroyed once the Outcome has been delivered.
  Task<> run(Call call, Input& input, Output output) const;
};

// Wherever a method below takes a `tenant`, it is as a client typed it. Only the operator can name
// another than its own, and that goes into the audit log.

class SnapshotsHandle : public Handle {
 public:
  using Handle::Handle;

  /// Throws kNotFound.
  Snapshot find(const std::string& id) const;
  /// Oldest first, and good until the next co_await.
  std::vector<const Snapshot*> list(std::optional<std::string> tenant = {}) const;
  Task<> remove(std::string id) const;
  /// See Snapshots::rehearse_once().
  void rehearse_once(const std::string& id, Snapshots::Script script) const;
};

/// A built-in template or a tenant's. The pointer is good until the next co_await.
using TemplateInfo = std::variant<const Definition*, const TenantTemplate*>;

class TemplatesHandle : public Handle {
 public:
  using Handle::Handle;

  bool has(const std::string& name) const;
  /// Throws kNotFound.
  TemplateInfo find(const std::string& name, const std::optional<std::string>& tenant = {}) const;
  std::vector<TemplateInfo> list(std::optional<std::string> tenant = {}) const;
  /// Bakes a built-in one ahead of its first use. Does nothing for any other name.
  Task<> prepare(std::string name, Progress progress) const;
};

/// For work that stays on this host, as an MCP session does. Nothing here is forwarded, or waits
/// for the fleet to catch up.
class LocalHandle : public Handle {
 public:
  using Handle::Handle;

  Task<SandboxHandle> create(NewSandbox wanted) const;
  /// Throws kNotFound.
  SandboxHandle find(const std::string& id) const;
  /// Those on this host, and none for a caller without the scope. Caller::lists() explains
  /// `tenant`.
  std::vector<SandboxHandle> sandboxes(const std::optional<std::string>& tenant = {}) const;
  SnapshotsHandle snapshots() const;
  TemplatesHandle templates() const { return {host_, context_}; }
  /// Whether VMs could take that much more memory.
  bool has_memory_for(std::uint64_t bytes) const;
};

class KeysHandle : public Handle {
 public:
  using Handle::Handle;

  Task<NewKey> create(std::string tenant, std::set<Scope> scopes) const;
  std::vector<Key> list() const;
  Task<> revoke(std::string id) const;
};

class AuditHandle : public Handle {
 public:
  using Handle::Handle;

  /// Gives `records` each batch that it finds, as JSON.
  using Records = std::function<Task<>(std::vector<std::string>)>;
  Task<> search(audit::Query query, Records records) const;
  /// Goes on with the records that are made later, until the query's limit. Its first batch is
  /// empty, and comes at once. Throws kUnauthorized once the caller's key has been revoked.
  Task<> follow(audit::Query query, Records records) const;

 private:
  Task<audit::Search> start_search(audit::Query query) const;
};

/// What a tenant's sandboxes, snapshots and templates use on this host.
class UsageHandle : public Handle {
 public:
  using Handle::Handle;

  /// In order of id. No sandbox is resumed, or counts as used.
  Task<> metrics(std::optional<std::string> tenant, MeasuredBatch deliver) const;
  /// For every tenant, it also covers what belongs to the host.
  Task<DiskReport> disk(std::optional<std::string> tenant) const;
};

struct HostStats {
  Usage process;
  /// VMM processes that have a VM, those that are being destroyed among them.
  std::size_t vms = 0;
  std::map<SandboxStatus, std::size_t> sandboxes;
  std::size_t snapshots = 0;
  std::uint64_t stored_bytes = 0;
  std::size_t pooled_vms = 0;
  std::size_t waiting_vms = 0;
  std::uint64_t memory_bytes = 0;
  std::uint64_t memory_limit_bytes = 0;
  std::uint64_t memory_charged_bytes = 0;
  std::uint64_t memory_usable_bytes = 0;
  /// What the host has left for any program.
  std::uint64_t available_bytes = 0;
  std::size_t held_vms = 0;
  Pressure::Counts pressure;
  std::size_t spare_networks = 0;
  bool is_making_networks = false;
  /// From the fleet's store.
  std::uint64_t fetched_bytes = 0;
};

struct FileCounts {
  /// In the state folder.
  std::size_t files = 0;
  std::size_t layers = 0;
};

/// The operator's view of this host.
class HostHandle : public Handle {
 public:
  using Handle::Handle;

  Task<HostStats> stats() const;
  /// Reads the whole state folder, off the loop.
  Task<FileCounts> count_files() const;
  Task<Verdict> verify_audit_log() const;
};

/// The operator's view of a fleet, which agent/fleet implements.
class FleetHandle {
 public:
  struct Host {
    std::string id;
    std::string name;
    bool is_self = false;
    std::string url;
    std::string cpu;
    std::uint64_t memory_bytes = 0;
    std::uint64_t used_bytes = 0;
    std::size_t sandboxes = 0;
    bool is_draining = false;
  };
  struct Drained {
    /// By sandbox: the name of its new host, or why it has none.
    std::map<std::string, std::string> moved;
    std::map<std::string, std::string> failures;
  };

  virtual ~FleetHandle() = default;

  /// In order of name.
  virtual std::vector<Host> hosts() const = 0;
  /// This host takes no new sandbox from now on, and moves its persistent ones away.
  virtual Task<Drained> drain() = 0;
  virtual Task<> stop_draining() = 0;
  /// Moves a paused sandbox to this host.
  virtual Task<> take_sandbox(std::string id, bool resume) = 0;
  /// Removes the layers that no record names from the fleet's store, and returns their number.
  virtual Task<std::size_t> collect_layers() = 0;
};

}  // namespace mayfly::agent
