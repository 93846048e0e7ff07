// The tenant and the rights that a request's API key gives it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace mayfly::agent {

enum class Scope : std::uint8_t { kRun, kSandboxes, kEgress, kAdmin };

inline constexpr const char* kOperatorKeyId = "admin";
inline constexpr const char* kEveryTenant = "*";

struct Caller {
  std::string tenant;
  /// Never the key itself. Empty when the agent acts by itself, as on an idle sandbox.
  std::string key_id;
  std::set<Scope> scopes;
  /// Whether this is the agent's own key, which alone can act on other tenants' keys.
  bool is_operator = false;

  /// Whether it can use what that tenant owns. A client of a named MCP server borrows the
  /// operator's rights, but not this one.
  bool reaches(std::string_view owner) const {
    return owner == tenant || (is_operator && key_id == kOperatorKeyId);
  }

  /// Whether a list for `wanted` shows what that tenant owns. `wanted` is a tenant's name or
  /// kEveryTenant, and by default its own.
  bool lists(std::string_view owner, const std::optional<std::string>& wanted) const {
    return reaches(owner) && (wanted == kEveryTenant || owner == (wanted ? *wanted : tenant));
  }
};

}  // namespace mayfly::agent
