// Keeps this host in the fleet by holding a lease in etcd, and knows which other hosts hold one.
#pragma once

#include "agent/fleet/members.h"
#include "agent/fleet/registry.h"
#include "agent/sandbox/services.h"

namespace mayfly::agent::fleet {

/// Throws kConflict if the store is that of a fleet's host. On its own, such a host could start a
/// sandbox that has moved to another.
void require_no_fleet(const Store& store);

class Membership {
 public:
  Membership(const FleetConfig& config, Services& services, Etcd& etcd, Registry& registry);

  /// Joins the fleet, and joins it again after any outage, until it is cancelled.
  Task<> run();
  /// Spares the other hosts the wait for the lease to expire.
  Task<> revoke_lease() { return etcd_.revoke(lease_); }

  bool has_lease() const { return has_lease_; }
  /// Changes with each attempt to join, because etcd may have been restored since the last.
  std::uint64_t session() const { return session_; }
  /// Whether all that this host had before it first joined is in the fleet.
  bool has_imported() const { return has_imported_; }
  Task<> note_imported();

  const std::string& id() const { return self_.id; }
  Member self() const;
  /// The hosts that hold a lease, and this one.
  std::vector<Member> all() const;
  std::optional<Member> find(const std::string& id_or_name) const;

  Task<> set_draining(bool draining);
  /// Tells the other hosts that this one has these files, so that they send it work that needs
  /// them.
  void note_held(const std::vector<std::string>& names);

 private:
  void check_fleet() const;
  Task<> join_and_stay();
  Task<> keep_renewing();
  Task<> keep_announcing();
  Task<> announce();
  Task<> store_identity();

  const FleetConfig& config_;
  Services& services_;
  Etcd& etcd_;
  Registry& registry_;
  Member self_;
  /// The fleet that this state folder joined. Empty before that.
  std::string fleet_id_;
  bool has_imported_ = false;
  /// Tells this agent from another that runs on a copy of its state folder.
  const std::string instance_;
  LeaseId lease_ = 0;
  bool has_lease_ = false;
  std::uint64_t session_ = 0;
  std::string announced_;
  AsyncMutex announcing_;
};

}  // namespace mayfly::agent::fleet
