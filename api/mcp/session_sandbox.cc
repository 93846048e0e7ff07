#include "api/mcp/session_sandbox.h"

#include "agent/net/digest.h"

namespace mayfly::api::mcp {
namespace {

/// Holds the hash of the session's identity.
constexpr const char* kSessionLabel = "mcp_session";

Task<> pause_if_running(agent::SandboxRef sandbox, agent::Caller owner) {
  if (sandbox->status() == agent::SandboxStatus::kRunning) {
    co_await sandbox->pause(owner);
  }
}

Task<agent::SandboxRef> create_session_sandbox(SessionContext& context) {
  const Spec& spec = context.spec();
  agent::NewSandbox wanted{
      .template_name = spec.template_name, .env = spec.env, .network = spec.network};
  wanted.metadata["mcp"] = "tools";
  wanted.metadata[kSessionLabel] = agent::sha256(context.client()->identity().secret);
  if (const agent::TenantTemplate* own = context.own_template()) {
    wanted.origin = agent::origin_of(*own);
  }
  return context.hub().agent().sandboxes().create(context.owner(), std::move(wanted));
}

}  // namespace

agent::SandboxRef kept_sandbox(Hub& hub, const agent::Caller& caller, const std::string& secret) {
  if (hub.has_just_ended(secret)) {
    return nullptr;
  }
  const std::string label = agent::sha256(secret);
  for (const auto& [id, sandbox] : hub.agent().sandboxes().all()) {
    const agent::SandboxRecord& record = sandbox->record();
    const auto found = record.metadata.find(kSessionLabel);
    // A fork inherits its parent's labels.
    if (found != record.metadata.end() && found->second == label &&
        record.tenant == caller.tenant && !record.metadata.contains(agent::kParentLabel)) {
      return sandbox;
    }
  }
  return nullptr;
}

Task<SandboxLease> lease_session_sandbox(std::shared_ptr<SessionContext> context) {
  Hub& hub = context->hub();
  const agent::Caller& owner = context->owner();
  const std::shared_ptr<Client>& client = context->client();
  agent::SandboxRef sandbox = kept_sandbox(hub, owner, client->identity().secret);
  if (sandbox && sandbox->status() == agent::SandboxStatus::kFailed) {
    if (sandbox->record().last_save) {
      co_await sandbox->resume(owner);
    } else {
      co_await sandbox->remove(owner, "it had failed, and its MCP client needed another");
      sandbox.reset();
    }
  }
  if (!sandbox) {
    sandbox = co_await create_session_sandbox(*context);
  }
  // A connection that its client has replaced may end later than the new one begins.
  hub.holder_of(sandbox->record().id) = client;
  SandboxLease lease(sandbox.get(), [&hub, owner, client, sandbox](agent::Sandbox*) mutable {
    if (hub.holder_of(sandbox->record().id).lock() != client) {
      return;
    }
    if (client->is_done()) {
      hub.remove_later(std::move(sandbox), owner);
    } else {
      hub.background().start(pause_if_running(std::move(sandbox), owner));
    }
  });
  co_return lease;
}

}  // namespace mayfly::api::mcp
