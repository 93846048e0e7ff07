#include "agent/fleet/remote_sandboxes.h"

#include <nlohmann/json.hpp>

namespace mayfly::agent::fleet {

void RemoteSandboxes::follow(const std::string& id, const base::Value* record) {
  if (record == nullptr || (*record)["host"].string() == hosts_.id()) {
    by_id_.erase(id);
    return;
  }
  // The old record keeps its files until the new one has claimed those that they share.
  RemoteSandbox next{std::make_shared<PublishedSandbox>(ownership_.read(*record, services_.files))};
  const SandboxRecord& theirs = next.published->record;
  next.share = charge_tenant(theirs, services_.quotas);
  if (theirs.status == SandboxStatus::kRunning) {
    next.memory = services_.quotas.take_memory(theirs.tenant, theirs.config.spec.memory_bytes,
                                               Quotas::Check::kNo);
  }
  by_id_[id] = std::move(next);
}

std::optional<SandboxInfo> RemoteSandboxes::find(const std::string& id) const {
  if (!by_id_.contains(id)) {
    return std::nullopt;
  }
  const auto& sandbox = by_id_.at(id).published;
  SandboxInfo info = info_of({sandbox, &sandbox->record}, sandbox->secrets);
  info.host_name = sandbox->host_name;
  info.is_elsewhere = true;
  if (info.status == SandboxStatus::kRunning && !hosts_.find(sandbox->host_id)) {
    info.status = SandboxStatus::kFailed;
    info.error = fmt::format("its host, {}, has stopped answering", info.host_name);
  }
  return info;
}

void RemoteSandboxes::list(const SandboxFilter& wanted, SandboxInfos& found) const {
  for (const auto& [id, remote] : by_id_) {
    found.erase(id);
    if (wanted(remote.published->record)) {
      found.emplace(id, find(id).value());
    }
  }
}

Task<> RemoteSandboxes::remove(Caller caller, std::string id, std::string reason) {
  return uninterrupted(withdraw(std::move(caller), by_id_.at(id).published, std::move(reason)));
}

Task<> RemoteSandboxes::withdraw(Caller caller, std::shared_ptr<const PublishedSandbox> sandbox,
                                 std::string reason) {
  const SandboxRecord& record = sandbox->record;
  const bool is_removed = co_await ownership_.withdraw(record.id, sandbox->host_id);
  if (is_removed) {
    co_await services_.record_audit(caller, "sandbox.delete", record.audit_details(reason));
  } else if (!caller.key_id.empty()) {
    require_alive(record, SandboxStatus::kDeleted, "");
  }
}

Task<> RemoteSandboxes::remove_expired() {
  for (auto at = by_id_.begin(); at != by_id_.end();) {
    const auto sandbox = at->second.published;
    const SandboxRecord& record = sandbox->record;
    std::optional<base::WallTime>& since = at->second.host_missing_since;
    if (hosts_.find(sandbox->host_id)) {
      since.reset();
    } else {
      since = since.value_or(Clock::wall());
      const auto due = deletion_without_host(record.lifecycle, record.created_at, *since);
      if (due && due->at <= Clock::wall()) {
        co_await remove(record.actor(), record.id, due->reason);
      }
    }
    // The map may have changed during the removal.
    at = by_id_.upper_bound(record.id);
  }
}

}  // namespace mayfly::agent::fleet
