#include "agent/hosting/session_sandbox.h"

#include "agent/hosting/hosting.h"
#include "agent/hosting/lasting_labels.h"
#include "agent/net/digest.h"

namespace mayfly::agent::hosting {
namespace {

/// Holds the hash of the session's identity.
constexpr const char* kSessionLabel = "mcp_session";

Task<> pause_if_running(SandboxHandle sandbox) {
  if (sandbox.status() == SandboxStatus::kRunning) {
    co_await sandbox.pause();
  }
}

}  // namespace

std::optional<SandboxHandle> find_session_sandbox(Hosting& hosting, const Caller& caller,
                                                  const std::string& secret) {
  if (hosting.sessions.has_just_ended(secret)) {
    return std::nullopt;
  }
  const std::string label = sha256(secret);
  RequestContext request{.caller = caller};
  for (const SandboxHandle& sandbox : hosting.service.local(request).sandboxes()) {
    // A fork inherits its parent's labels.
    if (label_in(sandbox.record(), kSessionLabel) == label &&
        !sandbox.record().metadata.contains(kParentLabel)) {
      return sandbox;
    }
  }
  return std::nullopt;
}

Task<SandboxLease> lease_session_sandbox(SessionContextRef context) {
  Hosting& hosting = context->hosting();
  const std::shared_ptr<Client>& client = context->client();
  auto sandbox = find_session_sandbox(hosting, context->owner(), client->secret);
  if (sandbox && sandbox->status() == SandboxStatus::kFailed) {
    if (sandbox->record().last_save) {
      co_await sandbox->resume();
    } else {
      co_await sandbox->remove("it had failed, and its MCP client needed another");
      sandbox.reset();
    }
  }
  if (!sandbox) {
    NewSandbox wanted{.env = context->spec().env, .network = context->spec().network};
    wanted.metadata[kSessionLabel] = sha256(client->secret);
    sandbox = co_await context->create_unleased(std::move(wanted));
  }
  // A connection that its client has replaced may end later than the new one begins.
  hosting.session_holders[sandbox->id()] = client;
  co_return make_lease(*std::move(sandbox), [&hosting, client](const SandboxHandle& ended) {
    if (hosting.session_holders[ended.id()].lock() != client) {
      return;
    }
    if (client->is_done) {
      hosting.remove_later(ended);
    } else {
      hosting.background.start(pause_if_running(ended));
    }
  });
}

}  // namespace mayfly::agent::hosting
