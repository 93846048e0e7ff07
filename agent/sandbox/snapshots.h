// Every tenant's snapshots. To all but the operator, those of other tenants do not exist.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/sandbox/sandbox.h"

namespace mayfly::agent {

class Snapshots {
 public:
  /// The request that first needed the snapshot goes before its rehearsal.
  static constexpr std::chrono::seconds kRehearsalDelay{1};
  static constexpr std::chrono::seconds kRehearsalLimit{10};

  /// Does in a woken guest what forks of its snapshot are going to do.
  using Script = std::function<Task<>(Vm&)>;

  explicit Snapshots(Services& services);

  Task<Snapshot> take(const Caller& caller, Sandbox& sandbox, std::string purpose = {});

  /// Throws kNotFound. The copy keeps the files, even if the snapshot is then deleted.
  Snapshot find(const Caller& caller, const std::string& id) const;

  /// Oldest first, and good until the next co_await. See Caller::lists() for `tenant`.
  std::vector<const Snapshot*> list(const Caller& caller,
                                    const std::optional<std::string>& tenant = {}) const;
  std::size_t size() const { return by_id_.size(); }

  Task<> remove(const Caller& caller, const std::string& id) {
    return uninterrupted(drop(caller, find(caller, id)));
  }

  /// Soon runs `script` in a VM that has no network and is then thrown away. Later forks have the
  /// pages that it touched mapped ahead. Does nothing if this agent was asked to before.
  void rehearse_once(const Snapshot& snapshot, Script script);

  bool has(const std::string& id) const { return by_id_.contains(id); }

  /// Applies a change that any host of the fleet has made. `record` is null for a removal.
  void follow(const std::string& id, const base::Value* record);

 private:
  Task<> add(const Caller& caller, const Snapshot& snapshot, Quotas::Share share);
  Task<> drop(const Caller& caller, Snapshot snapshot);
  Task<> rehearse(std::string id, Script script);

  Services& services_;
  std::map<std::string, Snapshot> by_id_;
  std::map<std::string, Quotas::Share> shares_;
  /// Rehearsals count against no quota, so they run one at a time.
  AsyncMutex rehearsing_;
};

}  // namespace mayfly::agent
