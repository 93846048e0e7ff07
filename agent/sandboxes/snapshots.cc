#include "agent/sandboxes/snapshots.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace mayfly::agent {
namespace {

/// Snapshots of a paused sandbox take no space, so their number needs a limit of its own.
constexpr std::size_t kMaxPerTenant = 10'000;

base::Json audit_details(const Snapshot& snapshot) {
  return {{"sandbox", snapshot.sandbox_id},
          {"snapshot", snapshot.id},
          {"template", snapshot.heritage.model.template_name},
          {"digest", snapshot.stack.digest}};
}

}  // namespace

Snapshots::Snapshots(Services& services) : services_(services) {
  for (const base::Value& record : services_.store.load(Snapshot::kKind)) {
    by_id_[record["id"].string()] = read_snapshot(record, services_.files);
  }
}

Task<Snapshot> Snapshots::take(const Caller& caller, Sandbox& sandbox) {
  if (by_id_.size() >= kMaxPerTenant && list(caller).size() >= kMaxPerTenant) {
    base::fail(base::ErrorKind::kOverLimit, "a tenant may have {} snapshots. Delete one",
               kMaxPerTenant);
  }
  Stack stack = co_await sandbox.capture();
  const Snapshot snapshot{.id = new_id("snap"),
                          .tenant = caller.tenant,
                          .sandbox_id = sandbox.record().id,
                          .created_at = base::wall_time(),
                          .heritage = sandbox.record().heritage,
                          .stack = std::move(stack)};
  co_await uninterrupted(add(caller, snapshot));
  co_return snapshot;
}

Task<> Snapshots::add(const Caller& caller, const Snapshot& snapshot) {
  co_await services_.store.commit(to_change(snapshot));
  by_id_[snapshot.id] = snapshot;
  co_await services_.put_on_record(caller, "snapshot.create", audit_details(snapshot));
}

Snapshot Snapshots::find(const Caller& caller, const std::string& id) const {
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || found->second.tenant != caller.tenant) {
    base::fail(base::ErrorKind::kNotFound, "there is no snapshot \"{}\"", base::printable(id));
  }
  return found->second;
}

std::vector<const Snapshot*> Snapshots::list(const Caller& caller) const {
  std::vector<const Snapshot*> own;
  for (const auto& [id, snapshot] : by_id_) {
    if (snapshot.tenant == caller.tenant) {
      own.push_back(&snapshot);
    }
  }
  std::ranges::stable_sort(own, {}, &Snapshot::created_at);
  return own;
}

Task<> Snapshots::remove(const Caller& caller, const std::string& id) {
  return uninterrupted(drop(caller, find(caller, id)));
}

Task<> Snapshots::drop(const Caller& caller, Snapshot snapshot) {
  Store::Change change{Snapshot::kKind, snapshot.id};
  co_await services_.store.commit(std::move(change));
  if (by_id_.erase(snapshot.id) > 0) {
    co_await services_.put_on_record(caller, "snapshot.delete", audit_details(snapshot));
  }
}

}  // namespace mayfly::agent
