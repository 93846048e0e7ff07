// The hosts of the fleet, and the choice among them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/config/fleet_config.h"
#include "agent/fleet/cpu.h"
#include "base/json.h"

namespace mayfly::agent::fleet {

struct Member {
  /// Stands for its state folder, and so outlasts its agent.
  std::string id;
  std::string name;
  ServerUrl url;
  /// A hash of its CPU's model, features and flaws, as its kernel lists them.
  std::string cpu;
  /// Empty for a host whose release does not tell.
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
  /// That of the host that saved it. Empty if any will do.
  std::string cpu;
  std::vector<std::string> files;
  /// With these, a host of another `cpu` will do too.
  CpuFeatures cpu_features;

  bool fits_cpu_of(const Member& member) const {
    return cpu.empty() || cpu == member.cpu || satisfies(member.cpu_features, cpu_features);
  }
};

/// Among those that are not draining: with a CPU that fits, then with room, then with the most of
/// those files, then `self`, and then with the most memory free.
std::optional<Member> choose(const std::vector<Member>& members, const Needs& needs,
                             const std::string& self);

/// The same one for the same name, whichever others come and go.
std::optional<Member> home_of(const std::vector<Member>& members, const std::string& name);

}  // namespace mayfly::agent::fleet
