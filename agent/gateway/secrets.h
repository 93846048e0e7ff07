// Values that a guest may use, for certain hosts, without ever holding them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "agent/gateway/policy.h"
#include "agent/store/vault.h"
#include "base/json.h"

namespace mayfly::agent::gateway {

struct Secret {
  static constexpr std::size_t kMaxNameBytes = 128;
  static constexpr std::size_t kMaxValueBytes = 8192;
  static constexpr std::size_t kMaxHosts = 64;

  /// Of the guest's variable.
  std::string name;
  std::string value;
  /// With no port, every port.
  std::vector<Rule> hosts;

  bool is_for(const Destination& destination) const;
};

using Secrets = std::vector<Secret>;

inline constexpr std::size_t kMaxSecrets = 64;

/// Placeholders are all of one size, so that none is the start of another.
inline constexpr std::string_view kPlaceholderStart = "mayfly-secret-";
inline constexpr std::size_t kPlaceholderSize = kPlaceholderStart.size() + 32;

/// What the guest's variable holds. It depends on the name alone, so a process in a snapshot can be
/// given a new value.
std::string placeholder_for(std::string_view name);

/// [{"name", "value", "hosts"}]. Throws kInvalid, naming the field and never quoting a value.
Secrets read_secrets(const base::Value& json);

/// Names and hosts, for a reply or the audit log.
base::Json describe(const Secrets& secrets);

/// Encrypts them for a record, which `owner` names.
std::string seal_secrets(const Secrets& secrets, Vault& vault, std::string_view owner);

/// Throws kCorrupt.
Secrets unseal_secrets(std::string_view sealed, Vault& vault, std::string_view owner);

}  // namespace mayfly::agent::gateway
