// API keys: the operator's, and the tenants', which are stored only as hashes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/store/caller.h"
#include "agent/store/folders.h"
#include "agent/store/store.h"

namespace mayfly::agent {

/// MAYFLY_API_KEY, if it is set. Throws for one that could not travel in a header.
std::optional<std::string> key_from_environment();

/// The key that an agent made and saved in this state folder.
std::optional<std::string> saved_key(const Path& state_folder);

/// The key from the environment, or else the saved one, or else a new one, which is then saved.
std::string admin_key(const Path& state_folder);

/// Compares in constant time, so that timing does not show how much of the key was right.
bool is_same_key(std::string_view given, std::string_view right);

inline constexpr const char* kOperatorTenant = "default";

Caller the_operator();

/// Throws kForbidden, naming the scope.
void require(const Caller& caller, Scope scope);

/// Throws kForbidden for anyone but the operator. `action` ends the sentence "only it can ...".
void require_operator(const Caller& caller, std::string_view action);

/// A tenant's name as it is stored, from one as it was typed. Throws kInvalid.
std::string tenant_named(std::string_view text);

/// From a list of names. Throws kInvalid.
std::set<Scope> read_scopes(const base::Value& list);
std::vector<std::string> names_of(const std::set<Scope>& scopes);

/// A key without its secret, which is shown only once.
struct Key {
  std::string id;
  std::string tenant;
  std::set<Scope> scopes;
  std::string created_at;
};

struct NewKey {
  Key key;
  std::string secret;
};

/// A change that throws has changed nothing, and one that returns is in the store.
class Keys {
 public:
  static constexpr const char* kKind = "key";
  static constexpr std::size_t kMaxPerTenant = 256;

  Keys(const Store& store, Store::Commit commit, std::string admin_key);

  /// Throws kUnauthorized.
  Caller authenticate(std::string_view key) const;
  bool knows(std::string_view key) const;

  /// Throws kForbidden for another tenant, or a scope that the caller lacks; also kOverLimit.
  Task<NewKey> create(const Caller& caller, std::string tenant, std::set<Scope> scopes);

  /// The caller's tenant's, or everyone's for the operator. Oldest first.
  std::vector<Key> list(const Caller& caller) const;

  /// Throws kNotFound for a key that is not in the caller's list.
  Task<Key> revoke(const Caller& caller, std::string id);

  /// Applies a change that any host of the fleet has made. `record` is null for a removal.
  void follow(const std::string& id, const base::Value* record);

 private:
  struct StoredKey {
    Key key;
    std::uint64_t rank = 0;
  };

  Store::Commit commit_;
  std::string admin_key_;
  std::map<std::string, StoredKey> by_hash_;
  std::uint64_t next_rank_ = 0;
};

}  // namespace mayfly::agent
