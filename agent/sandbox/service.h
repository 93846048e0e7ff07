// The one way in which a front door uses the agent. Scopes, tenants' quotas and audit records are
// all applied behind it, so no door can forget them.
//
// Most methods return a handle, which proves that the caller was authorized. A door asks for the
// handle before it reads the request's body. A refusal is then quick, and a fleet can still have
// the request forwarded. The virtual methods are those that fleet::FleetService wraps.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/sandbox/builds.h"
#include "agent/sandbox/handles.h"
#include "agent/sandbox/request_context.h"
#include "agent/sandbox/sandbox_handle.h"

namespace mayfly::agent {

/// Only a resume can move a sandbox to the host that its client names.
enum class Intent : std::uint8_t { kUse, kResume };

/// The siblings that a promotion deleted, and why it could not delete the others.
struct Promotion {
  std::vector<std::string> deleted;
  std::map<std::string, std::string> failures;
};

class SandboxService {
 public:
  explicit SandboxService(HostState& host) : host_(host) {}
  SandboxService(const SandboxService&) = delete;
  virtual ~SandboxService() = default;

  const Config& config() const;

  /// Comes first for every request, and counts it against its tenant. `key` is missing where a
  /// route needs none. Throws kUnauthorized.
  virtual Task<> authenticate(RequestContext& context, std::optional<std::string> key);
  /// Nothing if `word` is no key. It lets a door keep keys out of what it passes on.
  std::optional<Caller> owner_of_key(std::string_view word) const;
  /// Counts the bytes that a request holds in memory against its tenant.
  Quotas::Share reserve_memory(const Caller& caller, std::size_t bytes);
  /// Counts a client's connection against its tenant's share. The operator is never refused.
  FairShare::Unit reserve_connection(const Caller& caller);
  /// For what happens above the service, such as a call to a hosted MCP server's tool.
  void record_audit(const Caller& caller, std::string_view action, const base::Json& details);

  // Sandboxes. Those of other tenants do not exist, except to the operator.
  virtual Task<SandboxHandle> create(RequestContext& context, NewSandbox wanted);
  virtual Task<SandboxHandle> open(RequestContext& context, std::string id, Intent intent);
  /// These three also work for a sandbox whose host has left the fleet.
  virtual Task<SandboxInfo> describe(RequestContext& context, std::string id);
  virtual Task<> remove(RequestContext& context, std::string id, std::string reason);
  /// It neither resumes the sandbox nor counts as a use.
  Task<SandboxMetrics> metrics(RequestContext& context, std::string id);
  /// Oldest first. `tenant` is a name or kEveryTenant, and by default the caller's.
  Task<std::vector<SandboxInfo>> list(RequestContext& context, std::optional<std::string> tenant);

  /// Deletes the other sandboxes of the winner's tree, on whichever host they are.
  Task<Promotion> remove_siblings(const SandboxHandle& winner, RequestContext context);

  // Each of these keeps a reference to the context.
  CallsHandle calls(RequestContext& context);
  LocalHandle local(RequestContext& context) { return {host_, context}; }
  Task<SnapshotsHandle> snapshots(RequestContext& context) {
    return shared<SnapshotsHandle>(context, Scope::kSandboxes);
  }
  Task<TemplatesHandle> templates(RequestContext& context) {
    return shared<TemplatesHandle>(context, std::nullopt);
  }
  Task<BuildsHandle> builds(RequestContext& context) {
    return shared<BuildsHandle>(context, Scope::kSandboxes);
  }
  Task<KeysHandle> keys(RequestContext& context) {
    return shared<KeysHandle>(context, Scope::kAdmin);
  }
  UsageHandle usage(RequestContext& context);
  AuditHandle audit(RequestContext& context);
  HostHandle host(RequestContext& context);
  /// Of this host, or of the one with that name. Throws kConflict if the agent is in no fleet.
  virtual Task<std::unique_ptr<FleetHandle>> fleet(RequestContext& context,
                                                   std::optional<std::string> host_name);

  /// What the gateway would decide. Without a policy, it uses the default one.
  gateway::Decision check_egress(const RequestContext& context,
                                 const std::optional<gateway::Policy>& policy,
                                 const Destination& destination);
  /// For a request with no key. Throws kNotFound unless the port is open.
  Task<> visit_preview(PreviewName name, const Visit& visit);

  // These do something only in a fleet. The locate methods may then throw ServedElsewhere.
  /// Learns what other hosts have stored. Throws kBusy if it cannot.
  virtual Task<> catch_up() { co_return; }
  /// Moves another host's paused sandbox to this one.
  virtual Task<> take_over(const RequestContext&, std::string /*id*/) { co_return; }
  /// The names of the hosts besides this one that are alive.
  virtual std::vector<std::string> other_hosts() const { return {}; }
  /// Leads to the host that the client asked for.
  virtual void locate_wanted_host(const RequestContext&) {}
  /// For what has no record: start its id with this, and locate_id() leads back to this host.
  virtual std::string id_prefix() const { return {}; }
  virtual void locate_id(const RequestContext&, const std::string&) {}
  /// Leads to the same host for the same name, whichever host is asked.
  virtual void locate_name(const RequestContext&, const std::string&) {}
  virtual Task<> locate_preview(const RequestContext&, std::string /*sandbox_id*/) { co_return; }

 protected:
  /// Adds the sandboxes of other hosts to those of this one.
  virtual void add_remote(const SandboxFilter&, SandboxInfos&) const {}

  /// For the handles whose records a fleet shares.
  template <typename T>
  Task<T> shared(RequestContext& context, std::optional<Scope> scope) {
    if (scope) {
      require(context.caller, *scope);
    }
    co_await catch_up();
    locate_wanted_host(context);
    co_return T(host_, context);
  }

  HostState& host_;
};

}  // namespace mayfly::agent
