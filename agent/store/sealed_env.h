// Keeps the values of environment variables out of stored records, in SQLite and in etcd alike.
//
// A record has its variables in an object "env": at its top, or in its "heritage" or its "model".
// As stored, each such object that is not empty is a string that the vault has sealed.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace mayfly::agent {

class Vault;

/// `json` is as base::to_json_text() writes it, and `owner` names the record.
std::string seal_env(std::string_view json, Vault& vault, std::string_view owner);

/// Variables that cannot be opened are left out with a warning, since the record's files are still
/// worth having.
base::Value open_env(base::Value stored, Vault& vault, std::string_view owner);

bool has_sealed_env(const base::Value& stored);

/// Version 1 of the formats stored variables unencrypted.
bool has_clear_env(const base::Value& stored);

}  // namespace mayfly::agent
