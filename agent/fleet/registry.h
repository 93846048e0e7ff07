// This host's copy of all that the fleet keeps in etcd: JSON records, by kind and id.
//
// Reads come from the copy, which a watch keeps up to date. Writes name the revisions that they
// rely on, so one that was decided on a stale copy fails. Every record is signed with the fleet's
// key, and one that is not counts as missing.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "agent/fleet/etcd.h"
#include "agent/net/digest.h"
#include "agent/store/vault.h"

namespace mayfly::agent::fleet {

struct Record {
  base::Value json;
  Revision created = 0;
  Revision changed = 0;
  /// Whether etcd holds its variables unencrypted. In the copy they are always decrypted.
  bool has_clear_env = false;
};

class Registry {
 public:
  using Records = std::map<std::string, Record>;
  /// The record is null if it has gone.
  using Follower = std::function<void(const std::string& id, const base::Value* record)>;

  Registry(Etcd& etcd, std::string fleet_key) : etcd_(etcd), key_(std::move(fleet_key)) {}

  // What these two return is good until the next co_await.
  const Record* find(const std::string& kind, const std::string& id) const;
  const Records& all(const std::string& kind) const;

  /// What a follower throws is logged.
  void follow(const std::string& kind, Follower follower) {
    followers_[kind] = std::move(follower);
  }

  /// Whether etcd holds something under that name, whoever signed it.
  bool is_taken(const std::string& kind, const std::string& id) const;

  /// Copies everything again. `check` sees the copy before any follower does, and may throw.
  Task<> load(std::function<void()> check);
  /// Keeps the copy up to date after load(), which it may repeat. It ends only by throwing.
  Task<> watch(std::function<void()> check);
  /// Until the next load(), requests that need etcd fail with this reason.
  void disconnect(std::string reason);

  bool is_connected() const { return outage_.empty(); }
  /// Throws kBusy, with the reason, unless it is connected.
  void require_connected() const;

  /// Returns once the copy has every change that any host had made before the call.
  Task<> catch_up();

  class Update {
   public:
    explicit Update(const Registry& registry) : registry_(registry) {}

    /// Only if the record is still as the copy has it, or still missing.
    Update& if_unchanged(const std::string& kind, const std::string& id);
    /// Only if it has not been removed since, whatever else has happened to it.
    Update& if_kept(const std::string& kind, const std::string& id);
    Update& put(const std::string& kind, const std::string& id, std::string_view json,
                LeaseId lease = 0);
    Update& erase(const std::string& kind, const std::string& id);

   private:
    friend class Registry;
    const Registry& registry_;
    Transaction transaction_;
  };

  /// Returns whether its conditions held. Either way, the copy has caught up when it returns.
  Task<bool> commit(Update update);

  /// Rewrites the records whose variables an earlier release stored in the clear.
  Task<> seal_clear_env();

 private:
  std::string signature(std::string_view key, std::string_view json) const;
  void apply(const KeyValue& entry);
  void tell_follower(const std::string& kind, const std::string& id) const;
  Task<> until_revision(Revision revision);
  Task<> until_watch_lags();

  Etcd& etcd_;
  std::string key_;
  mutable Vault vault_ = Vault::with_key(hmac(key_, "env"));
  std::map<std::string, Records> records_;
  /// When each key that the fleet did not sign last changed.
  std::map<std::string, Revision> foreign_;
  std::map<std::string, Follower> followers_;
  Revision revision_ = 0;
  std::string outage_ = "this host has yet to join the fleet";
  Signal changed_;

  /// Callers who wait at the same time share one request.
  AsyncMutex asking_;
  std::uint64_t asked_ = 0;
  std::uint64_t answered_ = 0;
};

}  // namespace mayfly::agent::fleet
