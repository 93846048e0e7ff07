// Tenants' keys, which are stored only as hashes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/keys/caller.h"
#include "agent/state/store.h"

namespace mayfly::agent {

inline constexpr const char* kOperatorTenant = "default";

/// Throws kForbidden, naming the scope.
void require(const Caller& caller, Scope scope);

class Keys {
 public:
  Keys(Store& store, std::string admin_key);

  /// Throws kUnauthorized.
  Caller authenticate(std::string_view key) const;
};

}  // namespace mayfly::agent
