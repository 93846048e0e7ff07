#include "agent/templates/tenant_templates.h"

#include <ranges>

#include <nlohmann/json.hpp>

namespace mayfly::agent {

TenantTemplates::TenantTemplates(const Store& store, Store::Commit commit, Files& files,
                                 Quotas& quotas)
    : commit_(std::move(commit)), files_(files), quotas_(quotas) {
  for (const auto& [id, record] : store.load_by_id(kKind)) {
    follow(id, &record);
  }
}

std::string TenantTemplates::follow(const std::string& id, const base::Value* record) {
  const std::string tenant = id.substr(0, id.find('/'));
  const std::string name = id.substr(id.find('/') + 1);
  // Its files stay claimed until the new record has claimed those that it shares.
  const auto old = by_tenant_[tenant].extract(name);
  if (record != nullptr) {
    const std::chrono::milliseconds created((*record)["created_ms"].integer<std::uint64_t>());
    const VmSpec spec = read_vm_spec((*record)["model"]);
    Entry entry{
        {tenant, base::WallTime(created), spec, read_stack((*record)["stack"], files_, tenant)},
        quotas_.take_record_bytes(tenant, spec.weight(), Quotas::Check::kNo)};
    by_tenant_[tenant].emplace(name, std::move(entry));
  }
  return old ? old.mapped().built.stack.state->name() : "";
}

const TenantTemplate* TenantTemplates::find(const std::string& tenant,
                                            const std::string& name) const {
  const auto own = by_tenant_.find(tenant);
  return own != by_tenant_.end() && own->second.contains(name) ? &own->second.at(name).built
                                                               : nullptr;
}

std::vector<const TenantTemplate*> TenantTemplates::list(const std::string& tenant) const {
  std::vector<const TenantTemplate*> all;
  if (const auto own = by_tenant_.find(tenant); own != by_tenant_.end()) {
    for (const auto& [name, entry] : own->second) {
      all.push_back(&entry.built);
    }
  }
  return all;
}

std::vector<std::string> TenantTemplates::tenants() const {
  const auto names = std::views::keys(by_tenant_);
  return {names.begin(), names.end()};
}

Task<> TenantTemplates::put(TenantTemplate built) {
  const AsyncMutex::Lock lock = co_await mutex_.lock();
  Quotas::Share share = quotas_.take_record_bytes(built.tenant, built.spec.weight());
  const auto created = std::chrono::floor<std::chrono::milliseconds>(built.created_at);
  const base::Json record = {{"tenant", built.tenant},
                             {"created_ms", created.time_since_epoch().count()},
                             {"model", to_json(built.spec)},
                             {"stack", to_json(built.stack)}};
  Store::Change change{kKind, record_id(built.tenant, built.spec.template_name),
                       base::to_json_text(record)};
  co_await commit_(std::move(change));
  Entry& entry = by_tenant_[built.tenant][built.spec.template_name];
  entry = {std::move(built), std::move(share)};
}

Task<> TenantTemplates::remove(std::string tenant, std::string name) {
  const AsyncMutex::Lock lock = co_await mutex_.lock();
  Store::Change change{kKind, record_id(tenant, name)};
  co_await commit_(std::move(change));
  by_tenant_[tenant].erase(name);
}

}  // namespace mayfly::agent
