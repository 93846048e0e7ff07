#include "agent/fleet/membership.h"

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/config/host.h"
#include "agent/net/digest.h"
#include "base/random.h"

namespace mayfly::agent::fleet {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kFleetVersion = 1;
/// In etcd this record describes the fleet, and in the store it says which fleet was joined.
constexpr const char* kFleetKind = "fleet";
constexpr const char* kOnlyId = "this";
constexpr const char* kHostKind = "host";

constexpr std::size_t kMaxHeld = 96;

}  // namespace

void require_no_fleet(const Store& store) {
  if (!store.load(kFleetKind).empty()) {
    base::fail(base::ErrorKind::kConflict,
               "this state folder belongs to a fleet. Set etcd and s3, or use another folder");
  }
}

Membership::Membership(const FleetConfig& config, Services& services, Etcd& etcd,
                       Registry& registry)
    : config_(config),
      services_(services),
      etcd_(etcd),
      registry_(registry),
      self_{.id = base::random_hex(8),
            .name = config.host_name,
            .url = config.advertise,
            .cpu = sha256(cpu_identity()).substr(0, 16),
            .cpu_features = offered_cpu_features(services.runtime.spawner().cpu_features())},
      instance_(base::random_hex(8)) {
  for (const base::Value& record : services_.store.load(kFleetKind)) {
    self_.id = record["host"].string();
    fleet_id_ = record["fleet"].string();
    has_imported_ = record["moved_in"].boolean();
  }
}

Task<> Membership::run() {
  const std::function<void()> check = [this] { check_fleet(); };
  for (std::string logged;;) {
    std::string reason;
    try {
      co_await registry_.load(check);
      ++session_;
      co_await both(registry_.watch(check), join_and_stay());
    } catch (const base::Error& error) {
      reason = error.what();
    }
    registry_.disconnect(reason);
    if (std::exchange(has_lease_, false) || reason != logged) {
      log_warning("out of the fleet: " + reason);
    }
    logged = reason;
    co_await sleep_for(1s);
  }
}

void Membership::check_fleet() const {
  const Record* fleet = registry_.find(kFleetKind, kOnlyId);
  const char* objection = nullptr;
  if (fleet == nullptr && registry_.is_taken(kFleetKind, kOnlyId)) {
    objection = "its MAYFLY_FLEET_KEY is not this host's";
  } else if (fleet != nullptr && fleet->json["version"].integer<std::uint32_t>() != kFleetVersion) {
    objection = "it was founded by a newer release";
  } else if (!fleet_id_.empty() && (fleet == nullptr || fleet->json["id"].string() != fleet_id_)) {
    // Taking it for ours would have us delete every sandbox and layer that it does not name.
    objection = "it is not the one that this state folder joined. Restore etcd from its backup";
  }
  if (objection != nullptr) {
    base::fail(base::ErrorKind::kConflict, "the fleet in etcd cannot be joined: {}", objection);
  }
  const Record* host = registry_.find(kHostKind, id());
  if (host != nullptr && host->json["instance"].string() != instance_) {
    base::fail(
        base::ErrorKind::kConflict,
        "an earlier agent of this state folder, or one on a copy of it, still holds its lease");
  }
}

Task<> Membership::join_and_stay() {
  if (registry_.find(kFleetKind, kOnlyId) == nullptr) {
    Registry::Update update(registry_);
    const base::Json fleet = {{"version", kFleetVersion}, {"id", base::random_hex(16)}};
    update.if_unchanged(kFleetKind, kOnlyId).put(kFleetKind, kOnlyId, base::to_json_text(fleet));
    co_await registry_.commit(update);
    check_fleet();
  }
  if (fleet_id_.empty()) {
    fleet_id_ = registry_.all(kFleetKind).at(kOnlyId).json["id"].string();
    co_await store_identity();
  }
  lease_ = co_await etcd_.grant(config_.lease);
  announced_.clear();
  co_await announce();
  has_lease_ = true;
  log_info(fmt::format("in the fleet as {}, at {}", self_.name, self_.url.text()));
  // These are separate, because an announcement may wait for the watch to change etcd members.
  co_await both(keep_renewing(), keep_announcing());
}

Task<> Membership::store_identity() {
  const base::Json record = {{"host", id()}, {"fleet", fleet_id_}, {"moved_in", has_imported_}};
  return services_.store.commit({kFleetKind, kOnlyId, base::to_json_text(record)});
}

Task<> Membership::note_imported() {
  has_imported_ = true;
  return store_identity();
}

Task<> Membership::keep_renewing() {
  while (true) {
    const Clock::time_point due = Clock::now() + std::chrono::milliseconds(config_.lease) / 4;
    co_await etcd_.renew(lease_);
    co_await sleep_for(due - Clock::now());
  }
}

Task<> Membership::keep_announcing() {
  while (true) {
    co_await sleep_for(500ms);
    registry_.require_connected();
    co_await announce();
  }
}

/// Writes this host's record, if it has changed.
Task<> Membership::announce() {
  const AsyncMutex::Lock lock = co_await announcing_.lock();
  base::Json json = to_json(self());
  json["instance"] = instance_;
  const std::string text = base::to_json_text(json);
  while (text != announced_) {
    check_fleet();
    Registry::Update update(registry_);
    update.if_unchanged(kHostKind, id()).put(kHostKind, id(), text, lease_);
    const bool is_stored = co_await registry_.commit(update);
    announced_ = is_stored ? text : announced_;
  }
}

Member Membership::self() const {
  Member self = self_;
  self.memory_bytes = services_.runtime.admission().budget();
  self.used_bytes = services_.runtime.admission().charged();
  return self;
}

std::vector<Member> Membership::all() const {
  std::vector<Member> members = {self()};
  for (const auto& [host_id, record] : registry_.all(kHostKind)) {
    if (host_id != id()) {
      members.push_back(read_member(host_id, record.json));
    }
  }
  return members;
}

std::optional<Member> Membership::find(const std::string& id_or_name) const {
  if (id_or_name == self_.id || id_or_name == self_.name) {
    return self();
  }
  for (const auto& [host_id, record] : registry_.all(kHostKind)) {
    if (host_id == id_or_name || record.json["name"].string() == id_or_name) {
      return read_member(host_id, record.json);
    }
  }
  return std::nullopt;
}

Task<> Membership::set_draining(bool draining) {
  self_.is_draining = draining;
  return announce();
}

void Membership::note_held(const std::vector<std::string>& names) {
  std::vector<std::string>& held = self_.holds;
  for (const std::string& name : names) {
    if (std::ranges::count(held, name) == 0) {
      held.insert(held.begin(), name);
    }
  }
  held.resize(std::min(held.size(), kMaxHeld));
}

}  // namespace mayfly::agent::fleet
