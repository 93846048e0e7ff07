#include "agent/hosting/session_context.h"

#include <algorithm>

#include "agent/hosting/hosting.h"
#include "agent/net/digest.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

/// A sandbox that an agent's crash leaves behind goes after this long.
constexpr std::chrono::minutes kOrphanTtl{5};
constexpr std::chrono::hours kOriginalTtl{24};

Caller owner_for(const Spec& spec, Caller caller) {
  if (!spec.name.empty()) {
    // The operator has chosen what it may reach, and its sandboxes are hidden from the tenant.
    require(caller, Scope::kRun);
    caller.is_operator = true;
    caller.scopes.insert(Scope::kSandboxes);
    caller.tenant = spec.isolation == Isolation::kServer ? kOperatorTenant : caller.tenant;
  } else {
    const bool lasts =
        !spec.command.empty() || !spec.shares.empty() || spec.isolation != Isolation::kCall;
    require(caller, lasts ? Scope::kSandboxes : Scope::kRun);
    spec.network.check(caller);
  }
  // Setting a policy that allows nothing needs this too.
  caller.scopes.insert(Scope::kEgress);
  return caller;
}

Task<SandboxLease> make_and_pause(MakeSandbox make) {
  SandboxLease original = co_await make();
  const std::function<void(Lifecycle&)> prolong = [](Lifecycle& lifecycle) {
    lifecycle.ttl = kOriginalTtl;
  };
  co_await original->update(prolong);
  co_await original->pause();
  co_return original;
}

/// Holds the hash of the session's identity.
constexpr const char* kSessionLabel = "mcp_session";

Task<> pause_if_running(SandboxHandle sandbox) {
  if (sandbox.status() == SandboxStatus::kRunning) {
    co_await sandbox.pause();
  }
}

}  // namespace

SandboxLease make_lease(SandboxHandle sandbox, std::function<void(const SandboxHandle&)> on_end) {
  const auto kept = std::make_shared<const SandboxHandle>(std::move(sandbox));
  return {kept.get(), [kept, on_end = std::move(on_end)](const SandboxHandle*) { on_end(*kept); }};
}

SessionContext::SessionContext(Hosting& hosting, Spec spec, std::shared_ptr<Client> client)
    : hosting_(hosting),
      spec_(std::move(spec)),
      client_(std::move(client)),
      request_{.caller = owner_for(spec_, client_->caller), .is_placed = true},
      local_(hosting.service.local(request_)) {
  find_template();
}

SandboxService& SessionContext::service() const { return hosting_.service; }

TemplateInfo SessionContext::find_template() const {
  // No tenant may put a template of its own under the operator's server and secrets.
  RequestContext request{.caller = {spec_.name.empty() ? owner().tenant : kOperatorTenant}};
  return service().local(request).templates().find(spec_.template_name);
}

const TenantTemplate* SessionContext::own_template() const {
  const TemplateInfo found = find_template();
  const auto* own = std::get_if<const TenantTemplate*>(&found);
  return own != nullptr ? *own : nullptr;
}

/// Nothing here deletes it.
Task<SandboxHandle> SessionContext::create_unleased(NewSandbox wanted) {
  wanted.template_name = spec_.template_name;
  wanted.metadata["mcp"] = spec_.command.empty() ? "tools" : "server";
  if (!spec_.command.empty()) {
    wanted.metadata[kServerLabel] = base::printable(label_of(spec_));
  }
  wanted.hidden = !spec_.name.empty();
  if (const TenantTemplate* own = wanted.from_snapshot ? nullptr : own_template()) {
    wanted.origin = origin_of(*own);
  }
  return local_.create(std::move(wanted));
}

Task<SandboxLease> SessionContext::create(NewSandbox wanted) {
  wanted.lifecycle = {.ttl = kOrphanTtl, .max_lifetime = Lifecycle::kLongest};
  co_return lease(co_await create_unleased(std::move(wanted)));
}

Task<SandboxLease> SessionContext::fork_original(MakeSandbox make) {
  if (const SandboxLease known = original_.peek();
      known && known->status() != SandboxStatus::kPaused) {
    original_.reset();
  }
  MakeSandbox paused = std::bind_front(make_and_pause, std::move(make));
  const SandboxLease original = co_await original_.get(hosting_.background, std::move(paused));
  Forks one{.ttl = kOrphanTtl};
  std::vector<SandboxHandle> copies = co_await original->fork(std::move(one));
  co_return lease(std::move(copies.front()));
}

Task<SandboxLease> SessionContext::lease_session_sandbox() {
  auto sandbox = find_session_sandbox(hosting_, owner(), client_->secret);
  if (sandbox && sandbox->status() == SandboxStatus::kFailed) {
    if (sandbox->record().last_save) {
      co_await sandbox->resume();
    } else {
      co_await sandbox->remove("it had failed, and its MCP client needed another");
      sandbox.reset();
    }
  }
  if (!sandbox) {
    NewSandbox wanted{.env = spec_.env, .network = spec_.network};
    wanted.metadata[kSessionLabel] = sha256(client_->secret);
    sandbox = co_await create_unleased(std::move(wanted));
  }
  // A connection that its client has replaced may end later than the new one begins.
  hosting_.session_holders[sandbox->id()] = client_;
  co_return make_lease(*std::move(sandbox),
                       [&hosting = hosting_, client = client_](const SandboxHandle& ended) {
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

Task<std::string> SessionContext::sync_in(const SandboxHandle& sandbox) {
  if (spec_.shares.empty()) {
    co_return "";
  }
  const std::shared_ptr<Client> syncer =
      spec_.is_lasting ? hosting_.lasting.appoint_syncer(sandbox, client_) : client_;
  syncer_ = syncer;
  co_return co_await syncer->run_file_job(kSyncIn, sandbox.id());
}

Task<std::string> SessionContext::sync_out(const SandboxHandle& sandbox) {
  if (spec_.is_lasting) {
    hosting_.lasting.save_soon(sandbox, client_);
  }
  if (std::ranges::none_of(spec_.shares, &Share::is_writable)) {
    co_return "";
  }
  const std::shared_ptr<Client> syncer =
      spec_.is_lasting ? hosting_.lasting.syncer_of(sandbox) : client_;
  // One that took over meanwhile has made the copy like the folder again.
  if (!syncer || (spec_.is_lasting && syncer != syncer_.lock())) {
    co_return "This call's changes to shared folders were not saved, because the client that "
        "copied them has left. Make them again.\n";
  }
  co_return co_await syncer->run_file_job(kSyncOut, sandbox.id());
}

SandboxLease SessionContext::lease(SandboxHandle sandbox) {
  const std::weak_ptr<Client> with_files = spec_.shares.empty() ? nullptr : client_;
  return make_lease(std::move(sandbox),
                    [&hosting = hosting_, with_files](const SandboxHandle& ended) {
                      if (const auto client = with_files.lock()) {
                        client->post_file_job(kForget, ended.id());
                      }
                      if (!is_lasting(ended.record())) {
                        hosting.remove_later(ended);
                      }
                    });
}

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

}  // namespace mayfly::agent::hosting
