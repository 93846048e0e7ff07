#include "agent/store/keys.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <nlohmann/json.hpp>
#include <openssl/crypto.h>

#include "agent/net/digest.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "base/time.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

constexpr const char* kKeyFile = "admin.key";

std::string checked(std::string_view key, std::string_view source) {
  if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
    base::fail(base::ErrorKind::kInvalid, "the key in {} must be one word of ASCII", source);
  }
  return std::string(key);
}

using base::ErrorKind;

constexpr std::size_t kMaxTenantBytes = 64;
constexpr std::array<std::string_view, 4> kScopeNames = {"run", "sandboxes", "egress", "admin"};

bool may_see(const Caller& caller, const Key& key) {
  return caller.is_operator || key.tenant == caller.tenant;
}

}  // namespace

std::optional<std::string> key_from_environment() {
  const auto key = environment("MAYFLY_API_KEY");
  return key ? std::optional(checked(*key, "MAYFLY_API_KEY")) : std::nullopt;
}

std::optional<std::string> saved_key(const Path& state_folder) {
  const Path file = state_folder / kKeyFile;
  if (!exists(file)) {
    return std::nullopt;
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = base::read_file(file, base::kPageSize);
  text.erase(0, text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  return checked(base::trim(text), file.string());
}

std::string admin_key(const Path& state_folder) {
  if (auto key = key_from_environment()) {
    return *std::move(key);
  }
  if (auto key = saved_key(state_folder)) {
    return *std::move(key);
  }
  std::string key = "mf-" + base::random_hex(24);
  base::replace_file(state_folder / kKeyFile, key + "\n");
  return key;
}

bool is_same_key(std::string_view given, std::string_view right) {
  return given.size() == right.size() &&
         ::CRYPTO_memcmp(given.data(), right.data(), right.size()) == 0;
}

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
      follow(record["id"].string(), &record);
    }
  } catch (const base::Error& error) {
    base::fail(ErrorKind::kCorrupt, "cannot load the stored keys: {}", error.what());
  }
}

void Keys::follow(const std::string& id, const base::Value* record) {
  if (record == nullptr) {
    std::erase_if(by_hash_, [&](const auto& each) { return each.second.key.id == id; });
    return;
  }
  Key key{.id = (*record)["id"].string(),
          .tenant = tenant_named((*record)["tenant"].string()),
          .scopes = read_scopes((*record)["scopes"]),
          .created_at = (*record)["created_at"].string()};
  by_hash_[(*record)["sha256"].string()] = {std::move(key), next_rank_++};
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
  const base::Json record = {{"id", made.key.id},
                             {"sha256", hash},
                             {"tenant", tenant},
                             {"scopes", names_of(made.key.scopes)},
                             {"created_at", made.key.created_at}};
  const Store::Change change{kKind, made.key.id, base::to_json_text(record)};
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
  std::map<std::pair<std::string, std::uint64_t>, Key> ranked;
  for (const auto& [hash, entry] : by_hash_) {
    if (may_see(caller, entry.key)) {
      ranked[{entry.key.created_at, entry.rank}] = entry.key;
    }
  }
  const auto keys = std::views::values(ranked);
  return {keys.begin(), keys.end()};
}

Task<Key> Keys::revoke(const Caller& caller, std::string id) {
  id = base::fold(id);
  const auto found = std::ranges::find_if(by_hash_, [&](const auto& each) {
    return each.second.key.id == id && may_see(caller, each.second.key);
  });
  if (found == by_hash_.end()) {
    // The id is not repeated: someone may have sent the key itself in its place.
    base::fail(ErrorKind::kNotFound, "there is no key with that id. See `mayfly key ls`");
  }
  const std::string hash = found->first;
  const Key key = found->second.key;
  const Store::Change removal{kKind, id, std::nullopt};
  co_await commit_(removal);
  by_hash_.erase(hash);
  co_return key;
}

}  // namespace mayfly::agent
