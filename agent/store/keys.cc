#include "agent/store/keys.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/store/admin_key.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "base/time.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

constexpr std::size_t kMaxTenantBytes = 64;
constexpr std::array<std::string_view, 4> kScopeNames = {"run", "sandboxes", "egress", "admin"};

bool may_see(const Caller& caller, const Key& key) {
  return caller.is_operator || key.tenant == caller.tenant;
}

Store::Change record_of(const Key& key, const std::string& hash) {
  return {Keys::kKind, key.id,
          base::to_json_text({{"id", key.id},
                              {"sha256", hash},
                              {"tenant", key.tenant},
                              {"scopes", names_of(key.scopes)},
                              {"created_at", key.created_at}})};
}

/// The id is not repeated: someone may have sent the key itself in its place.
[[noreturn]] void no_such_key() {
  base::fail(ErrorKind::kNotFound, "there is no key with that id. See `mayfly key ls`");
}

}  // namespace

Caller the_operator() {
  using enum Scope;
  return {.tenant = kOperatorTenant,
          .key_id = kOperatorKeyId,
          .scopes = {kRun, kSandboxes, kEgress, kAdmin},
          .is_operator = true};
}

void require(const Caller& caller, Scope scope) {
  if (!caller.scopes.contains(scope)) {
    base::fail(ErrorKind::kForbidden, "this key lacks the \"{}\" scope. Use one that has it",
               kScopeNames.at(std::to_underlying(scope)));
  }
}

void require_operator(const Caller& caller, std::string_view action) {
  if (!caller.is_operator) {
    base::fail(ErrorKind::kForbidden, "only the agent's own admin key can {}", action);
  }
}

std::string tenant_named(std::string_view text) {
  std::string name = base::fold(text);
  if (name.empty() || name.size() > kMaxTenantBytes ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != name.npos) {
    base::fail(ErrorKind::kInvalid,
               "a tenant's name must be 1 to {} of a-z, 0-9, - and _, not \"{}\"", kMaxTenantBytes,
               base::printable(text));
  }
  return name;
}

std::set<Scope> read_scopes(const base::Value& list) {
  std::set<Scope> scopes;
  for (const base::Value& name : list.items()) {
    const auto* found = std::ranges::find(kScopeNames, base::fold(name.string()));
    if (found == kScopeNames.end()) {
      name.reject(fmt::format("must be run, sandboxes, egress or admin, not \"{}\"",
                              base::printable(name.string())));
    }
    scopes.insert(static_cast<Scope>(found - kScopeNames.begin()));
  }
  if (scopes.empty()) {
    list.reject("must name at least one scope");
  }
  return scopes;
}

std::vector<std::string> names_of(const std::set<Scope>& scopes) {
  std::vector<std::string> names;
  for (const Scope scope : scopes) {
    names.emplace_back(kScopeNames.at(std::to_underlying(scope)));
  }
  return names;
}

Keys::Keys(const Store& store, Store::Commit commit, std::string admin_key)
    : commit_(std::move(commit)), admin_key_(std::move(admin_key)) {
  try {
    for (const base::Value& record : store.load(kKind)) {
      load(record);
    }
  } catch (const base::Error& error) {
    base::fail(ErrorKind::kCorrupt, "cannot load the stored keys: {}", error.what());
  }
}

void Keys::load(const base::Value& record) {
  Key key{.id = record["id"].string(),
          .tenant = tenant_named(record["tenant"].string()),
          .scopes = read_scopes(record["scopes"]),
          .created_at = record["created_at"].string()};
  by_hash_[record["sha256"].string()] = {std::move(key), next_rank_++};
}

void Keys::follow(const std::string& id, const base::Value* record) {
  if (record != nullptr) {
    load(*record);
  } else {
    std::erase_if(by_hash_, [&](const auto& each) { return each.second.key.id == id; });
  }
}

Caller Keys::authenticate(std::string_view key) const {
  if (is_same_key(key, admin_key_)) {
    return the_operator();
  }
  // The time that this takes can tell only of hashes, which lead back to no key.
  const auto found = by_hash_.find(sha256(key));
  if (found == by_hash_.end()) {
    base::fail(ErrorKind::kUnauthorized,
               "the API key is {}. Send a key as \"Authorization: Bearer KEY\", or set "
               "MAYFLY_API_KEY",
               key.empty() ? "missing" : "wrong, or was revoked");
  }
  const Key& known = found->second.key;
  return {.tenant = known.tenant, .key_id = known.id, .scopes = known.scopes};
}

bool Keys::knows(std::string_view key) const {
  return is_same_key(key, admin_key_) || by_hash_.contains(sha256(key));
}

Task<NewKey> Keys::create(const Caller& caller, std::string tenant, std::set<Scope> scopes) {
  tenant = tenant_named(tenant);
  if (tenant != caller.tenant) {
    require_operator(caller, "make keys for another tenant");
  }
  for (const Scope scope : scopes) {
    require(caller, scope);
  }
  const auto is_tenants = [&](const auto& each) { return each.second.key.tenant == tenant; };
  if (std::cmp_greater_equal(std::ranges::count_if(by_hash_, is_tenants), kMaxPerTenant)) {
    base::fail(ErrorKind::kOverLimit, "the tenant {} has its limit of {} keys. Revoke one first",
               tenant, kMaxPerTenant);
  }

  NewKey made{.key = {.id = "key-" + base::random_hex(16),
                      .tenant = tenant,
                      .scopes = std::move(scopes),
                      .created_at = base::time_text(Clock::wall())},
              .secret = "mf-" + base::random_hex(24)};
  const std::string hash = sha256(made.secret);
  const Store::Change change = record_of(made.key, hash);
  // It counts towards the limit from now on, and nobody can use it before we return.
  by_hash_[hash] = {made.key, next_rank_++};
  try {
    // Cancelling can keep a commit from starting, but one that has started reports its outcome.
    co_await commit_(change);
  } catch (...) {
    by_hash_.erase(hash);
    throw;
  }
  co_return made;
}

std::vector<Key> Keys::list(const Caller& caller) const {
  std::map<std::pair<std::string, std::uint64_t>, const Key*> ranked;
  for (const auto& [hash, entry] : by_hash_) {
    if (may_see(caller, entry.key)) {
      ranked[{entry.key.created_at, entry.rank}] = &entry.key;
    }
  }
  std::vector<Key> keys;
  for (const auto& [rank, key] : ranked) {
    keys.push_back(*key);
  }
  return keys;
}

Task<Key> Keys::revoke(const Caller& caller, std::string id) {
  id = base::fold(id);
  const auto found = std::ranges::find_if(by_hash_, [&](const auto& each) {
    return each.second.key.id == id && may_see(caller, each.second.key);
  });
  if (found == by_hash_.end()) {
    no_such_key();
  }
  const std::string hash = found->first;
  const Key key = found->second.key;
  const Store::Change removal{kKind, id, std::nullopt};
  co_await commit_(removal);
  by_hash_.erase(hash);
  co_return key;
}

}  // namespace mayfly::agent
