#include "agent/hosting/session_context.h"

#include <algorithm>
#include <ranges>

#include "agent/hosting/lasting_labels.h"
#include "agent/hosting/launch.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

/// A sandbox that an agent's crash leaves behind goes after this long.
constexpr std::chrono::minutes kOrphanTtl{5};
constexpr std::chrono::hours kOriginalTtl{24};
/// Of one tenant. Every change to a server's command or variables makes another.
constexpr std::size_t kMaxSnapshots = 64;

Caller owner_for(const Spec& spec, Caller caller) {
  if (!spec.name.empty()) {
    // The operator has chosen what it may reach, and its sandboxes are hidden from the tenant.
    require(caller, Scope::kRun);
    caller.is_operator = true;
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

}  // namespace

SessionContext::SessionContext(Hub& hub, Spec spec, std::shared_ptr<Client> client)
    : hub_(hub),
      spec_(std::move(spec)),
      client_(std::move(client)),
      owner_(owner_for(spec_, client_->caller())) {
  own_template();
}

const TenantTemplate* SessionContext::own_template() {
  return find_own(services(), spec_.template_tenant(owner_), spec_.template_name);
}

std::string SessionContext::server_name() const {
  return base::printable(spec_.name.empty() ? plan_launch(spec_.command).label : spec_.name);
}

std::string SessionContext::purpose_of(std::string_view kind, std::string_view digest) const {
  return fmt::format("mcp-{} {} [{}]", kind, server_name(), digest);
}

Task<SandboxLease> SessionContext::create(NewSandbox wanted) {
  wanted.lifecycle = {.ttl = kOrphanTtl, .max_lifetime = Lifecycle::kLongest};
  wanted.metadata["mcp"] = spec_.command.empty() ? "tools" : "server";
  if (!spec_.command.empty()) {
    wanted.metadata[kServerLabel] = server_name();
  }
  wanted.hidden = !spec_.name.empty();
  if (const TenantTemplate* own = wanted.from_snapshot ? nullptr : own_template()) {
    wanted.origin = origin_of(*own);
  }
  SandboxRef sandbox = co_await hub_.agent().sandboxes().create(owner_, std::move(wanted));
  co_return lease(std::move(sandbox));
}

Task<SandboxLease> SessionContext::copy_of_original(Make make) {
  if (const SandboxLease known = original_.peek();
      known && known->status() != SandboxStatus::kPaused) {
    original_.forget();
  }
  Make paused = std::bind_front(make_and_pause, shared_from_this(), std::move(make));
  const SandboxLease original = co_await original_.get(hub_.background(), std::move(paused));
  Forks one{.ttl = kOrphanTtl};
  auto copies = co_await hub_.agent().sandboxes().fork(owner_, *original, std::move(one));
  co_return lease(std::move(copies.front()));
}

Task<std::string> SessionContext::snapshot_for(std::string purpose, std::string version,
                                               Make make) {
  const std::string whole = purpose + " " + version;
  if (std::string id = find_snapshot(whole); !id.empty()) {
    co_return id;
  }
  SharedTask<std::string>& workshop = hub_.workshop(owner_.tenant + " " + whole);
  if (!workshop.is_being_made()) {
    workshop.forget();
  }
  SharedTask<std::string>::Make saved =
      std::bind_front(make_and_save, shared_from_this(), purpose, version, std::move(make));
  const auto id = co_await workshop.get(hub_.background(), std::move(saved));
  co_return *id;
}

Task<> SessionContext::drop_snapshots_for(std::string purpose, std::string but_for_id) {
  std::vector<std::string> ids;
  const auto all = hub_.agent().snapshots().list(owner_);
  for (std::size_t kept = 0; const Snapshot* snapshot : all | std::views::reverse) {
    // Nothing looks for one that names no server.
    const bool is_nameless =
        snapshot->purpose.starts_with("mcp-") && !snapshot->purpose.contains('[');
    if (is_nameless ||
        (snapshot->purpose.starts_with(purpose + " ") && snapshot->id != but_for_id) ||
        (!snapshot->purpose.empty() && ++kept > kMaxSnapshots)) {
      ids.push_back(snapshot->id);
    }
  }
  for (const std::string& id : ids) {
    co_await hub_.agent().snapshots().remove(owner_, id);
  }
}

Task<std::string> SessionContext::sync_in(const Sandbox& sandbox) {
  if (spec_.shares.empty()) {
    co_return "";
  }
  const std::shared_ptr<Client> syncer =
      spec_.is_lasting ? hub_.lasting().appoint_syncer(sandbox, client_) : client_;
  syncer_ = syncer;
  co_return co_await syncer->run_file_job(kSyncIn, sandbox.record().id);
}

Task<std::string> SessionContext::sync_out(const Sandbox& sandbox) {
  if (spec_.is_lasting) {
    hub_.lasting().save_soon(sandbox, client_);
  }
  if (std::ranges::none_of(spec_.shares, &Share::is_writable)) {
    co_return "";
  }
  const std::shared_ptr<Client> syncer =
      spec_.is_lasting ? hub_.lasting().syncer_of(sandbox) : client_;
  // One that took over meanwhile has made the copy like the folder again.
  if (!syncer || (spec_.is_lasting && syncer != syncer_.lock())) {
    co_return "This call's changes to shared folders were not saved, because the client that "
        "copied them has left. Make them again.\n";
  }
  co_return co_await syncer->run_file_job(kSyncOut, sandbox.record().id);
}

SandboxLease SessionContext::lease(SandboxRef sandbox) {
  Sandbox* leased = sandbox.get();
  const std::weak_ptr<Client> with_files = spec_.shares.empty() ? nullptr : client_;
  return {leased, [&hub = hub_, owner = owner_, with_files, sandbox](Sandbox*) mutable {
            if (const auto client = with_files.lock()) {
              client->post_file_job(kForget, sandbox->record().id);
            }
            if (!is_lasting(sandbox->record())) {
              hub.remove_later(std::move(sandbox), owner);
            }
          }};
}

std::string SessionContext::find_snapshot(const std::string& purpose) const {
  for (const Snapshot* snapshot : hub_.agent().snapshots().list(owner_)) {
    if (snapshot->purpose == purpose) {
      return snapshot->id;
    }
  }
  return "";
}

Task<SandboxLease> SessionContext::make_and_pause(std::shared_ptr<SessionContext> self, Make make) {
  SandboxLease original = co_await make();
  const std::function<void(Lifecycle&)> prolong = [](Lifecycle& lifecycle) {
    lifecycle.ttl = kOriginalTtl;
  };
  co_await original->update(self->owner_, prolong);
  co_await original->pause(self->owner_);
  co_return original;
}

Task<std::shared_ptr<std::string>> SessionContext::make_and_save(
    std::shared_ptr<SessionContext> self, std::string purpose, std::string version, Make make) {
  const SandboxLease made = co_await make();
  const Snapshot snapshot =
      co_await self->hub_.agent().snapshots().take(self->owner_, *made, purpose + " " + version);
  co_await self->drop_snapshots_for(purpose, snapshot.id);
  co_return std::make_shared<std::string>(snapshot.id);
}

}  // namespace mayfly::agent::hosting
