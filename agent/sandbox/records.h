// The records of sandboxes and snapshots, and their stored form.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/gateway/fake_ips.h"
#include "agent/gateway/policy.h"
#include "agent/runtime/vm.h"
#include "agent/sandbox/lifecycle.h"
#include "agent/store/caller.h"
#include "agent/store/store.h"
#include "base/time.h"

namespace mayfly::agent {

using Strings = std::map<std::string, std::string>;

/// Roughly how many bytes they take in memory.
std::uint64_t weight_of(const Strings& strings);

/// "<prefix>-" and 128 random bits.
std::string new_id(std::string_view prefix);

/// What passes from a sandbox to its snapshots and forks, besides its files.
struct SandboxConfig {
  VmSpec spec;
  Strings env;
  std::optional<std::vector<std::string>> writable;
  gateway::Policy policy;
  /// Programs in the guest remember these addresses.
  gateway::FakeIps names;
  /// It counts against its tenant, but holds what is the operator's, who alone can reach it.
  bool hidden = false;

  bool is_hidden_from(const Caller& caller) const { return hidden && !caller.is_operator; }
};

/// The state that a sandbox goes on from when it is resumed. One that began as a snapshot or a fork
/// has one from the start, and one that began as a template has none until it is saved.
struct LastSave {
  base::WallTime at;
  /// Whether it is a snapshot that lacks the sandbox's `writable` list.
  bool needs_confining = false;
  /// Whether its VMM made it with no agent, and so without freezing the guest's processes.
  bool is_unfrozen = false;
};

///   kStarting ──► kRunning ◄──► kPaused
///                    ▲
///                    └──► kFailed         and from any of them to kDeleted
///
/// The first and the last are never stored, and no client sees them.
enum class SandboxStatus : std::uint8_t { kStarting, kRunning, kPaused, kFailed, kDeleted };

std::string_view name_of(SandboxStatus status);

struct SandboxRecord {
  static constexpr const char* kKind = "sandbox";

  std::string id;
  std::string tenant;
  SandboxStatus status = SandboxStatus::kStarting;
  base::WallTime created_at;
  base::WallTime used_at;
  std::uint64_t boot_ms = 0;
  Lifecycle lifecycle;
  Strings metadata;
  SandboxConfig config;
  bool unplugged = false;
  /// As the vault sealed them; empty for none. Forks get them, and snapshots do not.
  std::string secrets;
  /// What had passed through the gateway when the record was stored.
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
  /// What its VMMs had used by then.
  std::chrono::nanoseconds cpu_time{};
  /// The part of that from before its latest VMM, which an agent that adopts the VMM adds to.
  std::chrono::nanoseconds earlier_cpu_time{};
  /// The guest's ports that are open as previews, each with its port on the host, or zero.
  std::map<std::uint16_t, std::uint16_t> ports;
  /// Where it came from: a snapshot's id, if it had one, and the digest of what was restored.
  std::string from_snapshot;
  std::string digest;
  /// A failed sandbox has one only with a last save, whose files it then names.
  std::optional<SnapshotChain> chain;
  std::optional<LastSave> last_save;
  std::string error;
  /// Stored when the VM ends.
  std::string console;

  bool is_visible_to(const Caller& caller) const {
    return caller.reaches(tenant) && !config.is_hidden_from(caller);
  }
  bool is_listed_for(const Caller& caller, const std::optional<std::string>& wanted_tenant) const {
    return caller.lists(tenant, wanted_tenant) && is_visible_to(caller);
  }
  /// The caller in the audit log when the agent acts on the sandbox by itself.
  Caller actor() const { return {.tenant = tenant}; }
  /// What every audit record about it says, and `reason` unless that is empty.
  base::Json audit_details(std::string_view reason = {}) const;
};

/// Throws kNotFound.
[[noreturn]] void fail_no_sandbox(const std::string& id);
/// Throws if the sandbox has been deleted or has failed. `status` and `error` may be newer than the
/// record's.
void require_alive(const SandboxRecord& record, SandboxStatus status, const std::string& error);

/// Counts the sandbox against its tenant, even beyond the quota: as one of its sandboxes if it
/// runs, and otherwise by the size of its record.
Quotas::Share charge_tenant(const SandboxRecord& record, Quotas& quotas);

struct Snapshot {
  static constexpr const char* kKind = "snapshot";

  std::string id;
  std::string tenant;
  std::string sandbox_id;
  /// Identifies a snapshot that mayfly took for its own use. Empty for a client's.
  std::string purpose;
  base::WallTime created_at;
  SandboxConfig config;
  LayerStack stack;
};

/// Roughly how many bytes a record with this config takes in memory.
std::uint64_t weight_of(const SandboxConfig& config);

base::Json to_json(const SandboxRecord& record);
Store::Change to_change(const SandboxRecord& record);
Store::Change to_change(const Snapshot& snapshot);

/// The record of another host's sandbox names files only if they are in the fleet's store.
enum class Whose : std::uint8_t { kOurs, kAnotherHosts };

/// Both claim the files that the record names.
SandboxRecord read_sandbox_record(const base::Value& json, Files& files,
                                  Whose whose = Whose::kOurs);
Snapshot read_snapshot(const base::Value& json, Files& files);

}  // namespace mayfly::agent
