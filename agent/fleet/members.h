// Describes the hosts of the fleet, and chooses one for a VM. A saved guest needs a host with the
// CPU features that it has seen.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/config/fleet_config.h"
#include "agent/store/folders.h"
#include "base/fd.h"
#include "base/json.h"

namespace mayfly::agent::fleet {

/// The vendor and the features, by mayfly-vmm's names for them.
using CpuFeatures = std::set<std::string>;

/// What this host can give a guest, and a word for its CPU's model.
CpuFeatures offered_cpu_features(const std::string& listed_by_vmm);

/// What the guest in a state file needs, if it runs on a host that offers `here`. A state that does
/// not say may need all of that.
CpuFeatures needed_cpu_features(const base::Fd& state, const CpuFeatures& here);

/// False if nothing is known of the needs.
bool satisfies(const CpuFeatures& offered, const CpuFeatures& needed);

struct Member {
  /// Identifies its state folder, so it stays the same when its agent restarts.
  std::string id;
  std::string name;
  ServerUrl url;
  /// A hash of its CPU's model, features and flaws, as its kernel lists them.
  std::string cpu;
  /// Empty for a host whose release does not announce them.
  CpuFeatures cpu_features;
  std::uint64_t memory_bytes = 0;
  std::uint64_t used_bytes = 0;
  bool is_draining = false;
  /// Some of the files that it has used lately.
  std::vector<std::string> holds;
};

base::Json to_json(const Member& member);
Member read_member(const std::string& id, const base::Value& json);

/// What a VM asks of a host.
struct Needs {
  std::uint64_t memory_bytes = 0;
  /// The CPU of the host that saved it. Empty if any will do.
  std::string cpu;
  std::vector<std::string> files;
  /// With these, a host of another `cpu` will do too.
  CpuFeatures cpu_features;

  bool fits_cpu_of(const Member& member) const {
    return cpu.empty() || cpu == member.cpu || satisfies(member.cpu_features, cpu_features);
  }
};

/// Chooses a host that is not draining. It prefers one with a CPU that fits, then one with room,
/// then the one with the most of the files, then `self`, and then the one with most memory free.
std::optional<Member> choose(const std::vector<Member>& members, const Needs& needs,
                             const std::string& self);

/// Chooses the same host for the same name, whichever other hosts come and go.
std::optional<Member> home_of(const std::vector<Member>& members, const std::string& name);

}  // namespace mayfly::agent::fleet
