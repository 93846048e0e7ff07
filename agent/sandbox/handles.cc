#include "agent/sandbox/handles.h"

#include "agent/sandbox/host_state.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

base::Json key_details(const Key& key) {
  return {
      {"target_key_id", key.id}, {"target_tenant", key.tenant}, {"scopes", names_of(key.scopes)}};
}

}  // namespace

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

void SnapshotsHandle::rehearse_once(const std::string& id, Snapshots::Script script) const {
  host_.snapshots.rehearse_once(find(id), std::move(script));
}

bool TemplatesHandle::has(const std::string& name) const {
  return host_.services.templates.has(name) ||
         host_.services.tenant_templates.find(caller().tenant, name) != nullptr;
}

TemplateInfo TemplatesHandle::find(const std::string& name,
                                   const std::optional<std::string>& tenant) const {
  host_.act_for_template(context_, name, tenant);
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
  return admission.charged() + bytes <= admission.limit();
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

Task<audit::Search> AuditHandle::start_search(audit::Query query) const {
  if (query.tenant != caller().tenant) {
    require_operator(caller(), "read another tenant's audit records");
  }
  return host_.services.audit.search(std::move(query));
}

Task<> AuditHandle::search(audit::Query query, Records records) const {
  audit::Search search = co_await start_search(std::move(query));
  while (!search.is_done()) {
    std::vector<std::string> batch = co_await host_.services.audit.read(search);
    co_await records(std::move(batch));
  }
}

Task<> AuditHandle::follow(audit::Query query, Records records) const {
  const std::uint64_t after = query.after;
  audit::Search search = co_await start_search(std::move(query));
  if (after > search.last_seq()) {
    base::fail(base::ErrorKind::kConflict,
               "this host's audit log has no record {}. It is another log, or was started afresh",
               after);
  }
  std::vector<std::string> batch;
  while (true) {
    co_await records(std::move(batch));
    if (search.has_reached_limit()) {
      break;
    }
    if (search.is_done()) {
      co_await host_.services.audit.until_more(search);
    }
    batch = co_await host_.services.audit.read(search);
    if (!batch.empty() && !caller().is_operator &&
        std::ranges::count(host_.keys.list(caller()), caller().key_id, &Key::id) == 0) {
      base::fail(base::ErrorKind::kUnauthorized, "the key has been revoked");
    }
  }
}

Task<> UsageHandle::metrics(std::optional<std::string> tenant, MeasuredBatch deliver) const {
  tenant = host_.polled_tenant(context_, tenant);
  std::vector<SandboxRef> listed;
  const auto add_if_listed = [&](const SandboxRef& sandbox) {
    if (sandbox->record().is_listed_for(caller(), tenant)) {
      listed.push_back(sandbox);
    }
  };
  co_await host_.sandboxes.for_each(add_if_listed);
  co_await measure_sandboxes(std::move(listed), caller().tenant, std::move(deliver));
}

Task<DiskReport> UsageHandle::disk(std::optional<std::string> tenant) const {
  tenant = host_.listed_tenant(context_, tenant);
  return report_disk(host_, caller(), tenant.value_or(caller().tenant));
}

Task<Verdict> HostHandle::verify_audit_log() const { return host_.services.audit.verify(); }

Task<HostStats> HostHandle::stats() const {
  using enum SandboxStatus;
  Usage usage;
  const auto measure = [&] { usage = measure_usage(); };
  co_await host_.services.counter.run(measure);
  std::map<SandboxStatus, std::size_t> counts = {{kRunning, 0}, {kPaused, 0}, {kFailed, 0}};
  const auto count = [&](const SandboxRef& sandbox) { ++counts[sandbox->status()]; };
  co_await host_.sandboxes.for_each(count);

  Services& services = host_.services;
  const std::size_t vmms = services.runtime.spawner().running();
  HostStats stats{.process = usage,
                  .vms = vmms - std::min(vmms, services.runtime.pool().idle_vmms()),
                  .sandboxes = std::move(counts),
                  .snapshots = host_.snapshots.size(),
                  .stored_bytes = services.files.total_bytes(),
                  .pooled_vms = services.runtime.pool().size(),
                  .waiting_vms = services.runtime.admission().waiting(),
                  .memory_bytes = services.runtime.admission().used_by_tenants(),
                  .memory_limit_bytes = services.runtime.admission().budget(),
                  .memory_charged_bytes = services.runtime.admission().charged(),
                  .memory_usable_bytes = services.runtime.admission().limit(),
                  .available_bytes = services.runtime.spawner().host_memory().available_bytes,
                  .held_vms = services.runtime.admission().held(),
                  .pressure = services.runtime.pressure().counts(),
                  .spare_networks = services.runtime.networks().spares(),
                  .is_making_networks = services.runtime.networks().is_busy(),
                  .fetched_bytes = services.fleet != nullptr ? services.fleet->fetched_bytes() : 0};
  co_return stats;
}

Task<FileCounts> HostHandle::count_files() const {
  co_await host_.services.files.until_removed();
  FileCounts counts;
  const auto job = [&] {
    const Path& folder = host_.services.config.state_dir;
    counts.files = std::distance(std::filesystem::recursive_directory_iterator(folder), {});
    counts.layers = host_.services.files.layer_count();
  };
  co_await host_.services.counter.run(job);
  co_return counts;
}

}  // namespace mayfly::agent
