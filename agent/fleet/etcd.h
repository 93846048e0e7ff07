// etcd's keys, watches and leases. Every failure is kBusy, unless a request is too large.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/fleet/etcd_gateway.h"

namespace mayfly::agent::fleet {

/// Counts etcd's transactions. Zero stands for a key that does not exist.
using Revision = std::uint64_t;
using LeaseId = std::uint64_t;

struct KeyValue {
  std::string key;
  /// Nothing for a key that has been deleted.
  std::optional<std::string> value;
  Revision created = 0;
  Revision changed = 0;
};

struct Transaction {
  struct Condition {
    std::string key;
    Revision revision = 0;
    /// Whether that is when the key was made, rather than when it last changed.
    bool is_creation = false;
  };
  struct KeyWrite {
    std::string key;
    /// Nothing deletes the key.
    std::optional<std::string> value;
    LeaseId lease = 0;
  };

  std::vector<Condition> conditions;
  std::vector<KeyWrite> writes;
};

class Etcd {
 public:
  Etcd(std::vector<ServerUrl> members, EtcdLogin login, HttpClient& client)
      : gateway_(std::move(members), std::move(login), client) {}

  struct CommitResult {
    bool succeeded = false;
    Revision revision = 0;
  };
  /// It happens at most once, however many members get it. If this throws, the transaction may
  /// still have happened.
  Task<CommitResult> commit(const Transaction& transaction);

  Task<Revision> last_change_of(std::string key);

  struct Range {
    std::vector<KeyValue> entries;
    Revision revision = 0;
  };
  /// All pages are of one revision.
  Task<Range> list(std::string prefix);

  using OnChanges = std::function<void(std::vector<KeyValue>)>;
  /// Hands over what changes after `revision`, in whole transactions, for as long as one member
  /// serves. Returns whether another can go on from there. If etcd itself ended the watch, as it
  /// does once that history is compacted, the caller has to list anew.
  Task<bool> watch(std::string prefix, Revision revision, OnChanges take);

  Task<LeaseId> grant(std::chrono::seconds lifetime);
  /// Throws if it has expired.
  Task<> renew(LeaseId lease);
  Task<> revoke(LeaseId lease);

 private:
  Task<LeaseId> receipt_lease();

  EtcdGateway gateway_;
  LeaseId receipt_lease_ = 0;
  Clock::time_point receipt_lease_due_;
};

}  // namespace mayfly::agent::fleet
