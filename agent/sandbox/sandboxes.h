// Every tenant's sandboxes on this host. To all but the operator, those of other tenants do not
// exist.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/gateway/network_options.h"
#include "agent/sandbox/origin.h"
#include "agent/sandbox/sandbox.h"
#include "agent/sandbox/snapshots.h"

namespace mayfly::agent {

inline constexpr const char* kParentLabel = "fork_parent_id";
inline constexpr const char* kTreeLabel = "fork_tree_id";

struct NewSandbox {
  std::string template_name;
  std::optional<std::uint64_t> memory_bytes;
  /// Either of these two is used in place of the template.
  std::optional<std::string> from_snapshot;
  std::optional<Origin> origin;
  Lifecycle lifecycle;
  Strings metadata;
  Strings env;
  std::optional<std::vector<std::string>> writable;
  NetworkOptions network;
  bool hidden = false;
};

struct Forks {
  std::size_t count = 1;
  std::optional<std::chrono::seconds> ttl;
  Strings metadata;
  bool as_tree = false;
};

class Sandboxes {
 public:
  Sandboxes(Services& services, Snapshots& snapshots);

  /// Adopts the VMs that still run, and ends those that no record names. Call it first.
  Task<> recover();
  /// Removes the files that nothing names. Until then, some that a VM saved may not be claimed.
  Task<> sweep_once_recovered();
  /// Call it last, when the agent stops.
  Task<> pause_all();

  Task<SandboxRef> create(const Caller& caller, NewSandbox wanted);

  /// Starts all of the children, or none.
  Task<std::vector<SandboxRef>> fork(const Caller& caller, Sandbox& parent, Forks wanted);

  /// Throws kNotFound.
  SandboxRef find(const Caller& caller, const std::string& id) const;

  /// Finds any tenant's, for a request that carries no key. Null if there is none, or it is hidden.
  SandboxRef find_for_anyone(const std::string& id) const;
  const std::map<std::string, SandboxRef>& all() const { return by_id_; }

  /// Visits those of all tenants in order of id, in as many turns of the loop as that needs. One
  /// that comes or goes meanwhile may be left out.
  Task<> for_each(std::function<void(const SandboxRef&)> visit) const;

  /// Also true of one that is still starting.
  bool is_here(const std::string& id) const {
    return by_id_.contains(id) || starting_.contains(id);
  }

  /// Stores a paused or failed sandbox that comes from another host. Its files must be here.
  Task<SandboxRef> add(SandboxRecord record, gateway::Secrets secrets);

 private:
  SandboxRef make(SandboxRecord record, gateway::Secrets secrets, Quotas::Share share = {});
  Quotas::Share admit(const std::string& tenant);
  Task<> start(const Caller& caller, SandboxRef sandbox, LaunchOptions how);
  Task<> start_all(const Caller& caller, const std::vector<SandboxRef>& children);

  Services& services_;
  Snapshots& snapshots_;
  std::map<std::string, SandboxRef> by_id_;
  std::set<std::string> starting_;
  TaskGroup recovering_;
};

}  // namespace mayfly::agent
