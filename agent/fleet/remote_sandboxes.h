// The sandboxes of other hosts, as their records in etcd describe them.
#pragma once

#include "agent/fleet/ownership.h"
#include "agent/sandbox/sandbox_handle.h"

namespace mayfly::agent::fleet {

class RemoteSandboxes {
 public:
  RemoteSandboxes(Services& services, Membership& hosts, Ownership& ownership)
      : services_(services), hosts_(hosts), ownership_(ownership) {}

  /// Applies a change in the registry. `record` is null for a removal.
  void follow(const std::string& id, const base::Value* record);

  /// A running sandbox whose host has no lease is described as failed.
  std::optional<SandboxInfo> find(const std::string& id) const;
  /// Puts those that are `wanted` into `found`, in place of any stale local ones.
  void list(const SandboxFilter& wanted, SandboxInfos& found) const;

  /// Removes the record. The host, if it is alive, then drops the sandbox. A client whose request
  /// loses a race with another removal gets kNotFound.
  Task<> remove(Caller caller, std::string id, std::string reason);
  /// A host that has gone cannot delete its own sandboxes when they expire.
  Task<> remove_expired();

 private:
  struct RemoteSandbox {
    std::shared_ptr<const PublishedSandbox> published;
    /// Quotas count a tenant's sandboxes on all hosts.
    Quotas::Share share;
    Quotas::Share memory;
    std::optional<base::WallTime> host_missing_since;
  };

  Task<> withdraw(Caller caller, std::shared_ptr<const PublishedSandbox> sandbox,
                  std::string reason);

  Services& services_;
  Membership& hosts_;
  Ownership& ownership_;
  std::map<std::string, RemoteSandbox> by_id_;
};

}  // namespace mayfly::agent::fleet
