// Encrypts secrets and variables for stored records, in SQLite and in etcd alike. A host's own key
// is in the state folder, and is made at first use.
#pragma once

#include <string>
#include <string_view>

#include "agent/store/folders.h"
#include "base/json.h"

namespace mayfly::agent {

class Vault {
 public:
  explicit Vault(const Path& state_folder) : key_file_(state_folder / "secrets.key") {}
  /// Under 32 bytes that come from elsewhere.
  static Vault with_key(std::string key);

  /// Returns printable text that carries its version, and opens only for the same `owner`. `text`
  /// must not be empty.
  std::string seal_text(std::string text, std::string_view owner);

  /// Throws kCorrupt.
  std::string open_text(std::string_view sealed, std::string_view owner);

 private:
  const std::string& key();

  Path key_file_;
  std::string key_;
};

// A record has its variables in an object "env": at its top, or in its "heritage" or its "model".
// As stored, each such object that is not empty is a string that the vault has sealed.

/// `json` is as base::to_json_text() writes it, and `owner` names the record.
std::string seal_env(std::string_view json, Vault& vault, std::string_view owner);

/// Variables that cannot be opened are left out with a warning, since the record's files are still
/// worth having.
base::Value open_env(base::Value stored, Vault& vault, std::string_view owner);

bool has_sealed_env(const base::Value& stored);

/// Version 1 of the formats stored variables unencrypted.
bool has_clear_env(const base::Value& stored);

}  // namespace mayfly::agent
