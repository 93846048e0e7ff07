#include "agent/fleet/fleet.h"

#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/config/host.h"
#include "agent/fleet/aws_credentials.h"
#include "agent/net/digest.h"
#include "agent/store/admin_key.h"
#include "base/random.h"

namespace mayfly::agent::fleet {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kFleetVersion = 1;
/// Both in etcd, where it describes the fleet, and in the store, where it says which was joined.
constexpr const char* kFleetKind = "fleet";
constexpr const char* kOnlyId = "this";
constexpr const char* kHostKind = "host";
constexpr std::array kSharedKinds = {"key", Snapshot::kKind, TenantTemplates::kKind};

constexpr std::size_t kMaxHeld = 96;
constexpr int kCommitTries = 8;
constexpr auto kVoucherLifetime = 5min;

/// Enough to tell whether a host has a snapshot, its template, or only its image.
std::vector<std::string> marks_of(const base::Value& record) {
  std::vector<std::string> names = files_named_in(record);
  names.resize(std::min<std::size_t>(names.size(), 3));
  return names;
}

CredentialReader renewal_for(const FleetConfig& config, const Dialer& dialer) {
  return config.read_credentials ? config.read_credentials : aws_credentials_here(dialer);
}

std::string voucher_code(const std::string& key, const std::string& host, std::string_view claim,
                         std::string_view method, std::string_view target) {
  return to_hex(hmac(key, fmt::format("request\n{}\n{}\n{}\n{}", host, claim, method, target)));
}

}  // namespace

void require_no_fleet(const Store& store) {
  if (!store.load(kFleetKind).empty()) {
    base::fail(base::ErrorKind::kConflict,
               "this state folder belongs to a fleet. Set etcd and s3, or use another folder");
  }
}

Fleet::Fleet(FleetConfig config, Services& services)
    : config_(std::move(config)),
      services_(services),
      client_(services.dialer, config_.ca_file),
      etcd_client_(services.dialer, config_.ca_file, config_.etcd_certificate),
      etcd_(config_.etcd, config_.etcd_login, etcd_client_),
      registry_(etcd_, config_.key),
      credentials_(config_.credentials, renewal_for(config_, services.dialer)),
      s3_(config_.s3, config_.s3_region, credentials_, client_),
      layers_(registry_, s3_, services.files),
      vault_(Vault::with_key(hmac(config_.key, "secrets"))),
      id_(base::random_hex(8)),
      cpu_(sha256(cpu_identity()).substr(0, 16)),
      cpu_features_(offered_cpu_features(services.runtime.spawner().cpu_features())),
      instance_(base::random_hex(8)) {
  for (const base::Value& record : services_.store.load(kFleetKind)) {
    id_ = record["host"].string();
    fleet_id_ = record["fleet"].string();
    has_moved_in_ = record["moved_in"].boolean();
  }
  for (const char* kind : kSharedKinds) {
    services_.store.divert(kind, std::bind_front(&Fleet::share, this));
  }
  services_.files.ask_about_missing(
      [this](const std::string& name) { return layers_.bytes_of(name); });
}

// Membership.

Task<> Fleet::take_part() {
  for (std::string logged;;) {
    std::string trouble;
    try {
      co_await hold_session();
    } catch (const base::Error& error) {
      trouble = error.what();
    }
    registry_.note_trouble(trouble);
    if (std::exchange(has_joined_, false) || trouble != logged) {
      log_warning("out of the fleet: " + trouble);
    }
    logged = trouble;
    co_await sleep_for(1s);
  }
}

Task<> Fleet::hold_session() {
  const std::function<void()> check = [this] { check_fleet(); };
  co_await registry_.load(check);
  ++joins_;
  co_await both(registry_.keep_up(check), keep_lease());
}

void Fleet::check_fleet() const {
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
  const Record* host = registry_.find(kHostKind, id_);
  if (host != nullptr && host->json["instance"].string() != instance_) {
    base::fail(
        base::ErrorKind::kConflict,
        "an earlier agent of this state folder, or one on a copy of it, still holds its lease");
  }
}

Task<> Fleet::found_fleet() {
  Registry::Change change(registry_);
  const base::Json fleet = {{"version", kFleetVersion}, {"id", base::random_hex(16)}};
  change.if_unchanged(kFleetKind, kOnlyId).put(kFleetKind, kOnlyId, base::to_json_text(fleet));
  co_await registry_.commit(change);
  check_fleet();
}

Task<> Fleet::join() {
  if (registry_.find(kFleetKind, kOnlyId) == nullptr) {
    co_await found_fleet();
  }
  if (fleet_id_.empty()) {
    fleet_id_ = registry_.all(kFleetKind).at(kOnlyId).json["id"].string();
    co_await remember();
  }
  lease_ = co_await etcd_.grant(config_.lease);
  announced_.clear();
  co_await announce();
  has_joined_ = true;
  log_info(fmt::format("in the fleet as {}, at {}", config_.host_name, config_.advertise.text()));
}

Task<> Fleet::remember() {
  const base::Json record = {{"host", id_}, {"fleet", fleet_id_}, {"moved_in", has_moved_in_}};
  Store::Change change{kFleetKind, kOnlyId, base::to_json_text(record)};
  co_await services_.store.commit(std::move(change));
}

Task<> Fleet::keep_lease() {
  co_await join();
  // Apart, because an announcement may have to wait for the watch to change members.
  co_await both(keep_renewing(), keep_announcing());
}

Task<> Fleet::keep_renewing() {
  while (true) {
    const Clock::time_point due = Clock::now() + std::chrono::milliseconds(config_.lease) / 4;
    co_await etcd_.renew(lease_);
    co_await sleep_for(due - Clock::now());
  }
}

Task<> Fleet::keep_announcing() {
  while (true) {
    co_await sleep_for(500ms);
    registry_.require_connected();
    co_await announce();
  }
}

/// Only if there is news.
Task<> Fleet::announce() {
  const AsyncMutex::Lock lock = co_await announcing_.lock();
  base::Json json = to_json(self());
  json["instance"] = instance_;
  const std::string text = base::to_json_text(json);
  while (text != announced_) {
    check_fleet();
    Registry::Change change(registry_);
    change.if_unchanged(kHostKind, id_).put(kHostKind, id_, text, lease_);
    const bool is_told = co_await registry_.commit(change);
    announced_ = is_told ? text : announced_;
  }
}

/// The sandboxes that were running have been paused on this host's disk. If another host resumed
/// one from an older save, that work would be lost.
Task<> Fleet::withdraw_old_saves() {
  std::vector<Registry::Change> changes;
  for (const auto& [id, record] : registry_.all(SandboxRecord::kKind)) {
    if (owner_of(id) == id_ && record.json.find("last_save") &&
        record.json["status"].string() == name_of(SandboxStatus::kRunning)) {
      base::Json json = record.json.json();
      json.erase("last_save");
      json.erase("stack");
      changes.emplace_back(registry_)
          .if_unchanged(SandboxRecord::kKind, id)
          .put(SandboxRecord::kKind, id, base::to_json_text(json));
    }
  }
  for (const Registry::Change& change : changes) {
    co_await registry_.commit(change);
  }
}

Task<> Fleet::leave() {
  try {
    if (has_joined_) {
      co_await within(10s, withdraw_old_saves());
      co_await within(2s, etcd_.revoke(lease_));
    }
  } catch (const base::Error&) {
    log_info("the fleet will notice when this host's lease runs out");
  }
}

Task<> Fleet::move_in(std::function<Task<>()> publish_sandboxes) {
  for (const std::string kind : kSharedKinds) {
    const auto records = services_.store.load_by_id(kind);
    for (const auto& [id, record] : records) {
      const Store::Change removal{kind, id};
      const std::function<void()> check = [&] {
        if (deleted_early_.contains({removal.kind, removal.id})) {
          base::fail(base::ErrorKind::kBusy, "a {} was deleted while it was uploaded", kind);
        }
      };
      // The fleet may have a template of that name, which then wins.
      if (registry_.find(kind, id) == nullptr) {
        co_await put(kind, id, with_cpu(record.json()), check);
      }
      co_await services_.store.commit_here(removal);
    }
  }
  co_await publish_sandboxes();
  has_moved_in_ = true;
  co_await remember();
}

Member Fleet::self() const {
  return {.id = id_,
          .name = config_.host_name,
          .url = config_.advertise,
          .cpu = cpu_,
          .cpu_features = cpu_features_,
          .memory_bytes = services_.runtime.admission().budget(),
          .used_bytes = services_.runtime.admission().reserved(),
          .is_draining = is_draining_,
          .holds = {held_.begin(), held_.end()}};
}

std::vector<Member> Fleet::members() const {
  std::vector<Member> members = {self()};
  for (const auto& [id, record] : registry_.all(kHostKind)) {
    if (id != id_) {
      members.push_back(read_member(id, record.json));
    }
  }
  return members;
}

std::optional<Member> Fleet::member(const std::string& which) const {
  if (which == id_ || which == config_.host_name) {
    return self();
  }
  for (const auto& [id, record] : registry_.all(kHostKind)) {
    if (id == which || record.json["name"].string() == which) {
      return read_member(id, record.json);
    }
  }
  return std::nullopt;
}

Task<> Fleet::set_draining(bool draining) {
  is_draining_ = draining;
  return announce();
}

// Records.

Needs Fleet::needs_of(const std::string& kind, const std::string& id) const {
  const Record* record = registry_.find(kind, id);
  if (record == nullptr) {
    return {};
  }
  const VmSpec spec = read_vm_spec(record->json.find("heritage").value_or(record->json)["model"]);
  Needs needs{spec.memory_bytes, record->json["cpu"].string(), marks_of(record->json)};
  // The guest has seen no more than a host with that CPU offers.
  for (const Member& member : members()) {
    if (member.cpu == needs.cpu && !member.cpu_features.empty()) {
      needs.cpu_features = member.cpu_features;
    }
  }
  return needs;
}

void Fleet::note_held(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(held_, name) == 0) {
      held_.push_front(name);
    }
  }
  held_.resize(std::min(held_.size(), kMaxHeld));
}

Task<> Fleet::bring(Stack stack) {
  co_await layers_.fetch(stack.files());
  const std::vector<std::string> marks = {stack.state->name(), stack.image->name(),
                                          stack.memory.front()->name()};
  note_held(marks);
}

/// `check` says whether the record that the copy has may be replaced, by throwing if not.
Task<> Fleet::put(std::string kind, std::string id, std::string json, std::function<void()> check) {
  if (json.size() > kMaxRecordBytes) {
    base::fail(base::ErrorKind::kTooLarge,
               "in a fleet, the record of a {} holds up to {} KiB. Use less env or metadata", kind,
               kMaxRecordBytes / base::kKiB);
  }
  const auto record = base::Value::parse_json(json, "a record");
  const std::vector<std::string> files = files_named_in(record);
  for (int tries = 0; tries < kCommitTries; ++tries) {
    registry_.require_connected();
    co_await layers_.provide(files);
    check();
    Registry::Change change(registry_);
    change.if_unchanged(kind, id).put(kind, id, json);
    // No collection can have missed files that the record names already.
    const Record* old = registry_.find(kind, id);
    bool is_stored =
        (old != nullptr && files_named_in(old->json) == files) || layers_.rely_on(change, files);
    if (is_stored) {
      is_stored = co_await registry_.commit(change);
    }
    if (is_stored) {
      note_held(marks_of(record));
      co_return;
    }
  }
  base::fail(base::ErrorKind::kBusy, "other hosts keep changing that {}. Try again", kind);
}

std::string Fleet::with_cpu(base::Json record) const {
  record["cpu"] = cpu_;
  return base::to_json_text(record);
}

Task<> Fleet::share(Store::Change change) {
  if (!change.json) {
    if (!has_moved_in_) {
      registry_.require_connected();
      deleted_early_.emplace(change.kind, change.id);
      co_await services_.store.commit_here(change);
    }
    Registry::Change removal(registry_);
    removal.erase(change.kind, change.id);
    co_await registry_.commit(removal);
    co_return;
  }
  const auto record = base::Value::parse_json(*change.json, "a record");
  const std::function<void()> anyway = [] {};
  co_await put(change.kind, change.id, with_cpu(record.json()), anyway);
}

std::string Fleet::owner_of(const std::string& sandbox) const {
  const Record* record = registry_.find(SandboxRecord::kKind, sandbox);
  return record != nullptr ? record->json["host"].string() : "";
}

Task<> Fleet::publish(SandboxRecord record, gateway::Secrets secrets, bool is_new) {
  record.secrets = secrets.empty() ? "" : seal_secrets(secrets, vault_, record.id);
  record.console.clear();
  const bool names_save = record.status == SandboxStatus::kPaused ||
                          (record.last_save && layers_.has_all(record.chain->stack.files()));
  if (!names_save) {
    record.chain.reset();
    record.last_save.reset();
  }
  const std::string saved_as = names_save ? record.chain->stack.state->name() : "";
  base::Json json = to_json(record);
  json["host"] = id_;
  json["host_name"] = config_.host_name;
  json["host_url"] = config_.advertise.text();
  json["saved_as"] = saved_as;
  // One that has moved here and has not been saved since was saved on another's.
  const Record* old = registry_.find(SandboxRecord::kKind, record.id);
  const bool is_same_save = old != nullptr && old->json["saved_as"].string() == saved_as;
  json["cpu"] = is_same_save ? old->json["cpu"].string() : cpu_;
  if (!names_save && old != nullptr && old->json.find("last_save")) {
    for (const char* member : {"stack", "run", "saves", "last_save", "saved_as", "cpu"}) {
      json[member] = old->json[member].json();
    }
  }
  const std::function<void()> check = [&] {
    const std::string owner = owner_of(record.id);
    if (owner != id_ && !(is_new && owner.empty())) {
      base::fail(base::ErrorKind::kBusy, "the sandbox has just left this host. Try again");
    }
  };
  co_await put(SandboxRecord::kKind, record.id, base::to_json_text(json), check);
}

Task<bool> Fleet::take_over(std::string sandbox, Revision seen) {
  const Record* record = registry_.find(SandboxRecord::kKind, sandbox);
  if (record == nullptr || record->changed != seen) {
    co_return false;
  }
  base::Json json = record->json.json();
  json["host"] = id_;
  json["host_name"] = config_.host_name;
  json["host_url"] = config_.advertise.text();
  Registry::Change change(registry_);
  change.if_unchanged(SandboxRecord::kKind, sandbox)
      .put(SandboxRecord::kKind, sandbox, base::to_json_text(json));
  co_return co_await registry_.commit(change);
}

Task<> Fleet::withdraw(std::string sandbox, std::string owner) {
  registry_.require_connected();
  while (owner_of(sandbox) == owner) {
    Registry::Change change(registry_);
    change.if_unchanged(SandboxRecord::kKind, sandbox).erase(SandboxRecord::kKind, sandbox);
    co_await registry_.commit(change);
  }
  if (!owner_of(sandbox).empty()) {
    base::fail(base::ErrorKind::kBusy, "the sandbox has just moved to another host. Try again");
  }
}

Task<bool> Fleet::does_host_answer(std::string sandbox) {
  const Record* record = registry_.find(SandboxRecord::kKind, sandbox);
  if (record == nullptr) {
    co_return false;
  }
  const Member host{.url = ServerUrl::parse(record->json["host_url"].string(), "a host's URL")};
  try {
    co_await dial(host);
  } catch (const base::Error&) {
    co_return false;
  }
  co_return true;
}

Task<std::size_t> Fleet::collect(std::chrono::seconds grace) {
  return layers_.collect({Snapshot::kKind, TenantTemplates::kKind, SandboxRecord::kKind}, grace);
}

// Peers.

std::string Fleet::vouch(const Member& peer, std::string_view method, std::string_view target,
                         bool is_operator) const {
  const std::string claim = fmt::format("{}.{}", Clock::wall().time_since_epoch().count(),
                                        is_operator ? "operator" : "client");
  return fmt::format("{} {}", claim, voucher_code(config_.key, peer.id, claim, method, target));
}

bool Fleet::check_voucher(std::string_view voucher, std::string_view method,
                          std::string_view target) const {
  const std::string_view claim = voucher.substr(0, voucher.find(' '));
  const std::string_view code = voucher.substr(std::min(claim.size() + 1, voucher.size()));
  if (!is_same_key(code, voucher_code(config_.key, id_, claim, method, target))) {
    base::fail(base::ErrorKind::kUnauthorized, "the request does not come from this fleet");
  }
  std::int64_t milliseconds = 0;
  std::from_chars(claim.begin(), claim.end(), milliseconds);
  const base::WallTime sent{std::chrono::milliseconds(milliseconds)};
  if (std::chrono::abs(Clock::wall() - sent) > kVoucherLifetime) {
    base::fail(base::ErrorKind::kBusy, "the clocks of two hosts are over {} minutes apart",
               kVoucherLifetime.count());
  }
  return claim.ends_with("operator");
}

}  // namespace mayfly::agent::fleet
