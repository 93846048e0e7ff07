// The fleet's records of sandboxes, each of which names the host that owns the sandbox.
//
// A record is marked as running before a VM is started for it. Only a record that is marked as
// paused can change hosts, and its VM had ended before that was written. Each of these is one
// transaction. So no timeout, partition or crash can make a sandbox run twice.
//
// Only a client can, by naming a new host for a sandbox whose own has no lease and takes no
// connection. If that host is alive after all, it drops its copy once it is back.
#pragma once

#include "agent/fleet/shared_records.h"
#include "agent/net/digest.h"
#include "agent/sandbox/sandbox.h"

namespace mayfly::agent::fleet {

struct PublishedSandbox {
  SandboxRecord record;
  gateway::Secrets secrets;
  std::string host_id;
  std::string host_name;
};

class Ownership {
 public:
  Ownership(const std::string& fleet_key, Registry& registry, LayerStore& layers, Membership& hosts,
            SharedRecords& records)
      : registry_(registry),
        layers_(layers),
        hosts_(hosts),
        records_(records),
        vault_(Vault::with_key(hmac(fleet_key, "secrets"))) {}

  /// The id of its host. Empty if the fleet has no such sandbox.
  std::string owner_of(const std::string& id) const;
  bool is_ours(const std::string& id) const { return owner_of(id) == hosts_.id(); }
  /// Claims the files that the record names.
  PublishedSandbox read(const base::Value& json, Files& files);

  // FleetHooks describes these three.
  Task<> claim(const Sandbox& sandbox);
  void note_change(const std::string& id) { published_in_.erase(id); }
  Task<> publish(const Sandbox& sandbox);
  /// Whether the fleet's record says what this host's does.
  bool is_published(const std::string& id) const;

  /// Makes a sandbox this host's, unless its record has changed since `seen`.
  Task<bool> take(std::string id, Revision seen);
  /// Removes its record, or returns false if that has gone. Throws kBusy unless it names `owner`.
  Task<bool> withdraw(std::string id, std::string owner);
  /// For a stopping host, which has paused its running sandboxes without uploading them. If another
  /// host resumed one from an older save, that work would be lost.
  Task<> withdraw_old_saves();

 private:
  Task<> put(SandboxRecord record, const gateway::Secrets& secrets, bool is_new);
  base::Json as_ours(base::Json record) const;

  Registry& registry_;
  LayerStore& layers_;
  Membership& hosts_;
  SharedRecords& records_;
  Vault vault_;
  /// For each sandbox whose record is up to date, the session in which it was written.
  std::map<std::string, std::uint64_t> published_in_;
};

}  // namespace mayfly::agent::fleet
