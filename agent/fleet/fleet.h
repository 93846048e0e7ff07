// This agent as one of a fleet: its membership, and the records that all hosts share.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "agent/fleet/layer_store.h"
#include "agent/fleet/members.h"
#include "agent/sandbox/records.h"
#include "agent/sandbox/services.h"

namespace mayfly::agent::fleet {

/// Throws kConflict if the store is that of a fleet's host. Alone, it could start what has moved.
void require_no_fleet(const Store& store);

class Fleet {
 public:
  /// etcd keeps every version of a record until it is compacted.
  static constexpr std::size_t kMaxRecordBytes = 256 * base::kKiB;

  /// From then on, the store's records of keys, snapshots and templates are the fleet's.
  Fleet(FleetConfig config, Services& services);

  const std::string& id() const { return id_; }
  const std::string& name() const { return config_.host_name; }
  Registry& registry() { return registry_; }
  LayerStore& layers() { return layers_; }
  Vault& vault() { return vault_; }

  /// Keeps this host in the fleet, through any outage, until it is cancelled.
  Task<> take_part();
  /// Spares the others the wait for this host's lease to run out.
  Task<> leave();

  /// Whether it holds a lease.
  bool has_joined() const { return has_joined_; }
  /// Counts its tries at that, from one.
  std::uint64_t joins() const { return joins_; }
  /// Whether all that this host had before it first joined is in the fleet.
  bool has_moved_in() const { return has_moved_in_; }
  Task<> move_in(std::function<Task<>()> publish_sandboxes);

  // The hosts that hold a lease.
  Member self() const;
  std::vector<Member> members() const;
  /// By id or by name.
  std::optional<Member> member(const std::string& which) const;
  Task<> set_draining(bool draining);

  /// For the VM of this snapshot, template or paused sandbox.
  Needs needs_of(const std::string& kind, const std::string& id) const;

  /// Fetches the files that this host lacks.
  Task<> bring(Stack stack);

  /// Gives the fleet a sandbox's record, as this host's. With a paused one go its files. Any other
  /// names the newest of its saves that has been uploaded. Throws kBusy if it is another host's, or
  /// has been deleted and is not `is_new`.
  Task<> publish(SandboxRecord record, gateway::Secrets secrets, bool is_new = false);
  /// The id of its host. Empty if the fleet has no such sandbox.
  std::string owner_of(const std::string& sandbox) const;
  /// Makes a sandbox this host's, unless its record has changed since `seen`.
  Task<bool> take_over(std::string sandbox, Revision seen);
  /// Removes its record, if that still names `owner`.
  Task<> withdraw(std::string sandbox, std::string owner);
  /// Whether the host that a sandbox's record names takes a connection, lease or no lease.
  Task<bool> does_host_answer(std::string sandbox);

  /// Returns how many layers it removed from the store.
  Task<std::size_t> collect(std::chrono::seconds grace);

  Task<Stream> dial(const Member& peer) { return client_.dial(peer.url); }
  HttpClient& client() { return client_; }

  /// The value of kPeerField with which `peer` takes this request for one of ours.
  std::string vouch(const Member& peer, std::string_view method, std::string_view target,
                    bool is_operator) const;
  /// Whether the request is the operator's. Throws kUnauthorized unless a peer vouched for it.
  bool check_voucher(std::string_view voucher, std::string_view method,
                     std::string_view target) const;

 private:
  Task<> hold_session();
  void check_fleet() const;
  Task<> found_fleet();
  Task<> join();
  Task<> withdraw_old_saves();
  Task<> keep_lease();
  Task<> keep_renewing();
  Task<> keep_announcing();
  Task<> announce();
  Task<> remember();
  Task<> share(Store::Change change);
  std::string with_cpu(base::Json record) const;
  Task<> put(std::string kind, std::string id, std::string json, std::function<void()> check);
  void note_held(const std::vector<std::string>& names);

  const FleetConfig config_;
  Services& services_;
  HttpClient client_;
  HttpClient etcd_client_;
  Etcd etcd_;
  Registry registry_;
  CredentialCache credentials_;
  S3 s3_;
  LayerStore layers_;
  Vault vault_;

  std::string id_;
  /// That of the fleet which this state folder joined. Empty before that.
  std::string fleet_id_;
  bool has_moved_in_ = false;
  const std::string cpu_;
  const CpuFeatures cpu_features_;
  /// Tells this agent from another that runs on a copy of its state folder.
  const std::string instance_;
  Lease lease_ = 0;
  bool has_joined_ = false;
  std::uint64_t joins_ = 1;
  /// What was deleted while this host was moving in, by kind and id.
  std::set<std::pair<std::string, std::string>> deleted_early_;
  bool is_draining_ = false;
  std::list<std::string> held_;
  std::string announced_;
  AsyncMutex announcing_;
};

}  // namespace mayfly::agent::fleet
