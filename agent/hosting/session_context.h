// One client's use of one spec: who owns its sandboxes, how they are made, and how the client's
// shared folders are kept in step with them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/hosting/client.h"
#include "agent/hosting/shared_task.h"
#include "agent/hosting/spec.h"
#include "agent/sandbox/service.h"

namespace mayfly::agent::hosting {

struct Hosting;

/// With the last copy of this the sandbox is deleted, or paused if it outlasts its clients.
using SandboxLease = std::shared_ptr<const SandboxHandle>;
using MakeSandbox = SharedTask<const SandboxHandle>::Make;

SandboxLease make_lease(SandboxHandle sandbox, std::function<void(const SandboxHandle&)> on_end);

class SessionContext {
 public:
  /// Throws kForbidden if the client's key lacks a scope that the spec needs, and kNotFound if the
  /// template is missing.
  SessionContext(Hosting& hosting, Spec spec, std::shared_ptr<Client> client);
  SessionContext(const SessionContext&) = delete;

  Hosting& hosting() const { return hosting_; }
  SandboxService& service() const;
  const Config& config() const { return service().config(); }
  const Spec& spec() const { return spec_; }
  const std::shared_ptr<Client>& client() const { return client_; }

  /// The sandboxes are made and used as this caller, whom the two below carry.
  const Caller& owner() const { return request_.caller; }
  const LocalHandle& local() const { return local_; }
  RequestContext& request() { return request_; }

  /// Both are good until the next co_await. The second is null for a built-in template.
  TemplateInfo find_template() const;
  const TenantTemplate* own_template() const;

  /// From the spec's template, unless `wanted` names a snapshot.
  Task<SandboxLease> create(NewSandbox wanted);

  /// A fork of what `make` gave the first time, which stays paused for as long as this lasts.
  Task<SandboxLease> fork_original(MakeSandbox make);

  /// For the built-in tools: the sandbox that the client's session has left, even with an earlier
  /// agent, or else a new one. One that has failed is back at its last save. When the lease ends,
  /// the sandbox is deleted if the client has ended its session, and paused otherwise.
  Task<SandboxLease> lease_session_sandbox();

  /// Before and after each call. Both return notes for the model.
  Task<std::string> sync_in(const SandboxHandle& sandbox);
  Task<std::string> sync_out(const SandboxHandle& sandbox);

  /// Whether the client has had a lasting sandbox. Only its first is checked against the spec.
  bool has_joined = false;

 private:
  Task<SandboxHandle> create_unleased(NewSandbox wanted);
  SandboxLease lease(SandboxHandle sandbox);

  Hosting& hosting_;
  const Spec spec_;
  std::shared_ptr<Client> client_;
  RequestContext request_;
  LocalHandle local_;
  SharedTask<const SandboxHandle> original_;
  /// The client that last copied the shared folders in for this one.
  std::weak_ptr<Client> syncer_;
};

using SessionContextRef = std::shared_ptr<SessionContext>;

/// Nothing if no session with that identity has left one.
std::optional<SandboxHandle> find_session_sandbox(Hosting& hosting, const Caller& caller,
                                                  const std::string& secret);

}  // namespace mayfly::agent::hosting
