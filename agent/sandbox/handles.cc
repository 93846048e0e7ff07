#include "agent/sandbox/handles.h"

#include "agent/sandbox/host_state.h"
#include "agent/sandbox/one_shot.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

/// A template has no id, so the operator names its tenant.
void act_for_template(const HostState& host, RequestContext& context, const std::string& name,
                      const std::optional<std::string>& tenant) {
  if (tenant) {
    host.act_for(context, tenant_named(*tenant), {{"template", name}});
  }
}

base::Json key_details(const Key& key) {
  return {
      {"target_key_id", key.id}, {"target_tenant", key.tenant}, {"scopes", names_of(key.scopes)}};
}

}  // namespace

Task<> CallsHandle::run(Call call, Input& input, Output output) const {
  return run_once(host_.services, host_.snapshots, caller(), std::move(call), input,
                  std::move(output));
}

Snapshot SnapshotsHandle::find(const std::string& id) const {
  Snapshot found = host_.snapshots.find(caller(), id);
  host_.act_for(context_, found.tenant, {{"sandbox", found.sandbox_id}, {"snapshot", found.id}});
  return found;
}

std::vector<const Snapshot*> SnapshotsHandle::list(std::optional<std::string> tenant) const {
  tenant = host_.listed_tenant(context_, tenant);
  return host_.snapshots.list(caller(), tenant);
}

Task<> SnapshotsHandle::remove(std::string id) const {
  return host_.snapshots.remove(caller(), find(id).id);
}

bool TemplatesHandle::has(const std::string& name) const {
  return host_.services.templates.has(name) ||
         host_.services.tenant_templates.find(caller().tenant, name) != nullptr;
}

TemplateInfo TemplatesHandle::find(const std::string& name,
                                   const std::optional<std::string>& tenant) const {
  act_for_template(host_, context_, name, tenant);
  if (const TenantTemplate* own = find_own(host_.services, caller().tenant, name)) {
    return own;
  }
  return &host_.services.templates.find(name);
}

std::vector<TemplateInfo> TemplatesHandle::list(std::optional<std::string> tenant) const {
  const Services& services = host_.services;
  tenant = host_.listed_tenant(context_, tenant);
  std::vector<TemplateInfo> found;
  for (const Definition& definition : services.templates.catalog()) {
    found.emplace_back(&definition);
  }
  for (const std::string& owner : services.tenant_templates.tenants()) {
    if (caller().lists(owner, tenant)) {
      std::ranges::copy(services.tenant_templates.list(owner), std::back_inserter(found));
    }
  }
  return found;
}

Task<> TemplatesHandle::prepare(std::string name, Progress progress) const {
  if (Templates& built_in = host_.services.templates; built_in.has(name)) {
    const Definition definition = built_in.find(name);
    co_await built_in.get(definition, progress);
  }
}

Task<SandboxHandle> LocalHandle::create(NewSandbox wanted) const {
  require(caller(), Scope::kSandboxes);
  if (wanted.from_snapshot) {
    // The sandbox belongs to the snapshot's tenant.
    snapshots().find(*wanted.from_snapshot);
  }
  SandboxRef sandbox = co_await host_.sandboxes.create(caller(), std::move(wanted));
  co_return SandboxHandle(host_, caller(), std::move(sandbox));
}

SandboxHandle LocalHandle::find(const std::string& id) const {
  require(caller(), Scope::kSandboxes);
  SandboxRef sandbox = host_.sandboxes.find(caller(), id);
  host_.act_for(context_, sandbox->record().tenant, {{"sandbox", id}});
  return {host_, caller(), std::move(sandbox)};
}

std::vector<SandboxHandle> LocalHandle::sandboxes(const std::optional<std::string>& tenant) const {
  std::vector<SandboxHandle> found;
  if (caller().scopes.contains(Scope::kSandboxes)) {
    for (const auto& [id, sandbox] : host_.sandboxes.all()) {
      if (sandbox->record().is_listed_for(caller(), tenant)) {
        found.emplace_back(host_, caller(), sandbox);
      }
    }
  }
  return found;
}

SnapshotsHandle LocalHandle::snapshots() const {
  require(caller(), Scope::kSandboxes);
  return {host_, context_};
}

bool LocalHandle::has_memory_for(std::uint64_t bytes) const {
  const auto& admission = host_.services.runtime.admission();
  return admission.reserved() + bytes <= admission.budget();
}

void BuildsHandle::check(const NewBuild& build) const {
  if (build.name) {
    check_template_name(host_.services, *build.name);
  }
  build.sandbox.network.check(caller());
  check_size(host_.services, caller(), build.size);
}

std::unique_ptr<Upload> BuildsHandle::upload(std::uint64_t disk_bytes) const {
  return std::make_unique<Upload>(host_.services, caller(), disk_bytes);
}

Task<SandboxHandle> BuildsHandle::start(NewBuild build, Origin origin) const {
  check(build);
  if (build.name) {
    build.sandbox.metadata["building"] = *build.name;
  }
  build.sandbox.origin =
      co_await begin_build(host_.services, caller(), std::move(origin), build.size);
  SandboxRef sandbox = co_await host_.sandboxes.create(caller(), std::move(build.sandbox));
  co_return SandboxHandle(host_, caller(), std::move(sandbox));
}

Task<SandboxHandle> BuildsHandle::start(NewBuild build, std::string template_name) const {
  check(build);
  Origin origin = co_await find_origin(host_.services, caller(), template_name);
  co_return co_await start(std::move(build), std::move(origin));
}

Task<TenantTemplate> BuildsHandle::finish(const SandboxHandle& sandbox, std::string name) const {
  return finish_build(host_.services, sandbox.caller_, *sandbox.sandbox_, std::move(name));
}

Task<> BuildsHandle::remove_template(std::string name,
                                     const std::optional<std::string>& tenant) const {
  act_for_template(host_, context_, name, tenant);
  return agent::remove_template(host_.services, caller(), std::move(name));
}

Task<NewKey> KeysHandle::create(std::string tenant, std::set<Scope> scopes) const {
  NewKey made = co_await host_.keys.create(caller(), std::move(tenant), std::move(scopes));
  co_await host_.services.record_audit(caller(), "key.create", key_details(made.key));
  co_return made;
}

std::vector<Key> KeysHandle::list() const { return host_.keys.list(caller()); }

Task<> KeysHandle::revoke(std::string id) const {
  const Key key = co_await host_.keys.revoke(caller(), std::move(id));
  co_await host_.services.record_audit(caller(), "key.revoke", key_details(key));
}

Task<> AuditHandle::search(audit::Query query, Records records) const {
  if (query.tenant != caller().tenant) {
    require_operator(caller(), "read another tenant's audit records");
  }
  audit::Search search = co_await host_.services.audit.search(std::move(query));
  while (!search.is_done()) {
    std::vector<std::string> batch = co_await host_.services.audit.read(search);
    co_await records(std::move(batch));
  }
}

Task<Verdict> HostHandle::verify_audit_log() const { return host_.services.audit.verify(); }

HostStats HostHandle::stats() const {
  using enum SandboxStatus;
  Services& services = host_.services;
  HostStats stats{
      .process = measure_usage(services.config.state_dir, services.runtime.pool().idle_vmms()),
      .snapshots = host_.snapshots.size(),
      .layers = services.files.layer_count(),
      .stored_bytes = services.files.total_bytes(),
      .pooled_vms = services.runtime.pool().size(),
      .waiting_vms = services.runtime.admission().waiting(),
      .memory_bytes = services.runtime.admission().reserved(),
      .memory_limit_bytes = services.runtime.admission().budget(),
      .spare_networks = services.runtime.networks().spares(),
      .is_making_networks = services.runtime.networks().is_busy(),
      .fetched_bytes = services.fleet != nullptr ? services.fleet->fetched_bytes() : 0};
  for (const SandboxStatus status : {kRunning, kPaused, kFailed}) {
    stats.sandboxes[status] = host_.sandboxes.count(status);
  }
  return stats;
}

}  // namespace mayfly::agent
