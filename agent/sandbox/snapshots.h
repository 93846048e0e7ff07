// Every tenant's snapshots. To all but the operator, those of other tenants do not exist.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/sandbox/sandbox.h"

namespace mayfly::agent {

class Snapshots {
 public:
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

  bool has(const std::string& id) const { return by_id_.contains(id); }

  /// Applies a change that any host of the fleet has made. `record` is null for a removal.
  void follow(const std::string& id, const base::Value* record);

 private:
  Task<> add(const Caller& caller, const Snapshot& snapshot, Quotas::Share share);
  Task<> drop(const Caller& caller, Snapshot snapshot);

  Services& services_;
  std::map<std::string, Snapshot> by_id_;
  std::map<std::string, Quotas::Share> shares_;
};

}  // namespace mayfly::agent
