// Who is asking, as their key says.
#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace mayfly::agent {

enum class Scope : std::uint8_t { kRun, kSandboxes, kEgress, kAdmin };

struct Caller {
  std::string tenant;
  /// Never the key itself. Empty for the agent's own doing, such as ending an idle sandbox.
  std::string key_id;
  std::set<Scope> scopes;
  /// Whether this is the agent's own key, which alone can act on other tenants' keys.
  bool is_operator = false;
};

}  // namespace mayfly::agent
