#include "agent/sandbox/records.h"

#include <sys/stat.h>

#include <array>

#include <nlohmann/json.hpp>

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

using base::Json;
using base::Value;

/// The format of a sandbox's record. Version 1 has no "version" member.
constexpr std::uint32_t kSandboxVersion = 2;

constexpr std::array<std::string_view, 5> kStatuses = {"starting", "running", "paused", "failed",
                                                       "deleted"};

Strings read_strings(const Value& json) {
  Strings strings;
  for (const auto& [name, value] : json.members()) {
    strings[name] = value.string();
  }
  return strings;
}

base::WallTime read_time(const Value& json) {
  return base::WallTime(base::WallTime::duration(json.integer<std::uint64_t>(0, 1ULL << 43)));
}

std::chrono::seconds read_seconds(const Value& json) {
  return std::chrono::seconds(json.integer<std::uint32_t>(1, Lifecycle::kLongest.count()));
}

/// Earlier releases did not store it. The bound leaves room to add to it.
std::uint64_t read_counter(const Value& record, std::string_view name) {
  const auto counter = record.find(name);
  return counter ? counter->integer<std::uint64_t>(0, 1ULL << 62) : 0;
}

Json to_json(const SandboxConfig& config) {
  return {{"model", to_json(config.spec)},
          {"env", config.env},
          {"writable", config.writable ? Json(*config.writable) : Json()},
          {"egress", gateway::to_json(config.policy)},
          {"names", config.names.to_json()},
          {"hidden", config.hidden}};
}

SandboxConfig read_sandbox_config(const Value& json) {
  return {.spec = read_vm_spec(json["model"]),
          .env = read_strings(json["env"]),
          .writable = json.find("writable").transform(&Value::strings),
          .policy = gateway::read_policy(json["egress"]),
          .names = gateway::FakeIps::read(json["names"]),
          .hidden = json["hidden"].boolean()};
}

SandboxStatus read_status(const Value& json) {
  for (const auto each :
       {SandboxStatus::kRunning, SandboxStatus::kPaused, SandboxStatus::kFailed}) {
    if (name_of(each) == json.string()) {
      return each;
    }
  }
  json.reject("is not a status");
}

LastSave read_last_save(const Value& json) {
  return {.at = read_time(json["at_ms"]),
          .needs_confining = json["needs_confining"].boolean(),
          .is_unfrozen = json["is_unfrozen"].boolean()};
}

void migrate_from_version_1(SandboxRecord& record) {
  // Version 1 does not say whether these limits were stated. Taking them for defaults loses no
  // work.
  constexpr std::chrono::seconds kDefaultTtl{300};
  constexpr std::chrono::seconds kDefaultMaxLifetime{86400};
  if (record.lifecycle.ttl == kDefaultTtl) {
    record.lifecycle.ttl.reset();
  }
  if (record.lifecycle.max_lifetime == kDefaultMaxLifetime) {
    record.lifecycle.max_lifetime = Lifecycle::kLongest;
  }
  if (!record.chain) {
    return;
  }
  // Nor does it say whether the snapshot that a sandbox began as has the `writable` list.
  const LayerStack& stack = record.chain->stack;
  const bool may_need_confining = record.config.writable && stack.digest == record.digest;
  if (stack.memory.size() > 1 && !may_need_confining) {
    struct stat state{};
    const bool is_here = ::stat(stack.state->path().c_str(), &state) == 0;
    record.last_save = {.at = is_here ? base::WallTime(std::chrono::seconds(state.st_mtime))
                                      : record.used_at};
  }
}

}  // namespace

std::uint64_t weight_of(const Strings& strings) {
  constexpr std::uint64_t kPerEntry = 128;
  std::uint64_t bytes = 0;
  for (const auto& [name, value] : strings) {
    bytes += name.size() + value.size() + kPerEntry;
  }
  return bytes;
}

std::uint64_t weight_of(const SandboxConfig& config) {
  constexpr std::uint64_t kRuleBytes = 320;
  std::uint64_t bytes = 4 * base::kKiB + config.spec.weight() + weight_of(config.env) +
                        config.names.weight() +
                        kRuleBytes * (config.policy.allow.size() + config.policy.block.size());
  for (const std::string& folder : config.writable.value_or(std::vector<std::string>())) {
    bytes += folder.size();
  }
  return bytes;
}

std::string new_id(std::string_view prefix) {
  return fmt::format("{}-{}", prefix, base::random_hex(16));
}

std::string_view name_of(SandboxStatus status) { return kStatuses.at(std::to_underlying(status)); }

Json SandboxRecord::audit_details(std::string_view reason) const {
  Json details = {{"sandbox", id}, {"template", config.spec.template_name}, {"digest", digest}};
  if (!from_snapshot.empty()) {
    details["from_snapshot"] = from_snapshot;
  }
  if (!reason.empty()) {
    details["reason"] = reason;
  }
  return details;
}

void fail_no_sandbox(const std::string& id) {
  base::fail(base::ErrorKind::kNotFound, "there is no sandbox \"{}\". It may have expired",
             base::printable(id));
}

void require_alive(const SandboxRecord& record, SandboxStatus status, const std::string& error) {
  using base::ErrorKind;
  if (status == SandboxStatus::kDeleted) {
    base::fail(ErrorKind::kNotFound, "the sandbox {} has been deleted", record.id);
  }
  if (status == SandboxStatus::kFailed && record.last_save) {
    base::fail(ErrorKind::kConflict,
               "the sandbox {} has failed, and a resume takes it back to its last save, of {}. The "
               "cause: {}",
               record.id, base::time_text(record.last_save->at), error);
  }
  if (status == SandboxStatus::kFailed) {
    base::fail(ErrorKind::kConflict, "the sandbox {} has failed: {}", record.id, error);
  }
}

Quotas::Share charge_tenant(const SandboxRecord& record, Quotas& quotas) {
  if (record.status == SandboxStatus::kRunning) {
    return quotas.take_sandbox(record.tenant, Quotas::Check::kNo);
  }
  const std::uint64_t bytes = weight_of(record.config) + weight_of(record.metadata) +
                              record.secrets.size() + record.console.size();
  return quotas.take_record_bytes(record.tenant, bytes, Quotas::Check::kNo);
}

Json to_json(const SandboxRecord& record) {
  const auto& ttl = record.lifecycle.ttl;
  Json json = {{"version", kSandboxVersion},
               {"id", record.id},
               {"tenant", record.tenant},
               {"status", name_of(record.status)},
               {"created_at_ms", record.created_at.time_since_epoch().count()},
               {"used_at_ms", record.used_at.time_since_epoch().count()},
               {"boot_ms", record.boot_ms},
               {"ttl_seconds", ttl ? Json(ttl->count()) : Json()},
               {"max_lifetime_seconds", record.lifecycle.max_lifetime.count()},
               {"persistent", record.lifecycle.persistent},
               {"metadata", record.metadata},
               {"heritage", to_json(record.config)},
               {"unplugged", record.unplugged},
               {"secrets", record.secrets},
               {"sent_bytes", record.sent_bytes},
               {"received_bytes", record.received_bytes},
               {"cpu_ns", record.cpu_time.count()},
               {"earlier_cpu_ns", record.earlier_cpu_time.count()},
               {"ports", Json::array()},
               {"from_snapshot", record.from_snapshot},
               {"digest", record.digest},
               {"error", record.error},
               {"console", record.console}};
  for (const auto& [guest, host] : record.ports) {
    json["ports"].push_back({{"guest", guest}, {"host", host}});
  }
  if (record.chain) {
    json["stack"] = to_json(record.chain->stack);
    json["run"] = record.chain->run;
    json["saves"] = record.chain->saves;
  }
  if (const auto& save = record.last_save) {
    json["last_save"] = {{"at_ms", save->at.time_since_epoch().count()},
                         {"needs_confining", save->needs_confining},
                         {"is_unfrozen", save->is_unfrozen}};
  }
  return json;
}

Store::Change to_change(const SandboxRecord& record) {
  return {SandboxRecord::kKind, record.id, base::to_json_text(to_json(record))};
}

SandboxRecord read_sandbox_record(const Value& json, Files& files, Whose whose) {
  SandboxRecord record{
      .id = json["id"].string(),
      .tenant = json["tenant"].string(),
      .status = read_status(json["status"]),
      .created_at = read_time(json["created_at_ms"]),
      .used_at = read_time(json["used_at_ms"]),
      .boot_ms = json["boot_ms"].integer<std::uint64_t>(),
      .lifecycle = {.ttl = json.find("ttl_seconds").transform(read_seconds),
                    .max_lifetime = read_seconds(json["max_lifetime_seconds"]),
                    .persistent = json["persistent"].boolean()},
      .metadata = read_strings(json["metadata"]),
      .config = read_sandbox_config(json["heritage"]),
      .unplugged = json["unplugged"].boolean(),
      .secrets = json["secrets"].string(),
      .sent_bytes = json["sent_bytes"].integer<std::uint64_t>(),
      .received_bytes = read_counter(json, "received_bytes"),
      .cpu_time = std::chrono::nanoseconds(read_counter(json, "cpu_ns")),
      .earlier_cpu_time = std::chrono::nanoseconds(read_counter(json, "earlier_cpu_ns")),
      .from_snapshot = json["from_snapshot"].string(),
      .digest = json["digest"].string(),
      .last_save = json.find("last_save").transform(read_last_save),
      .error = json["error"].string(),
      .console = json["console"].string()};
  for (const Value& port : json["ports"].items()) {
    record.ports[port["guest"].integer<std::uint16_t>(1)] = port["host"].integer<std::uint16_t>();
  }
  if (record.last_save || record.status == SandboxStatus::kPaused ||
      (record.status == SandboxStatus::kRunning && whose == Whose::kOurs)) {
    record.chain = {.stack = read_stack(json["stack"], files, record.tenant),
                    .run = json["run"].string(),
                    .saves = json["saves"].integer<std::uint64_t>()};
  }
  if (const auto version = json.find("version"); !version) {
    migrate_from_version_1(record);
  } else if (version->integer<std::uint32_t>() > kSandboxVersion) {
    base::fail(base::ErrorKind::kCorrupt, "the record of {} is from a newer release", record.id);
  }
  return record;
}

Store::Change to_change(const Snapshot& snapshot) {
  return {Snapshot::kKind, snapshot.id,
          base::to_json_text({{"id", snapshot.id},
                              {"tenant", snapshot.tenant},
                              {"sandbox_id", snapshot.sandbox_id},
                              {"purpose", snapshot.purpose},
                              {"created_at_ms", snapshot.created_at.time_since_epoch().count()},
                              {"heritage", to_json(snapshot.config)},
                              {"stack", to_json(snapshot.stack)}})};
}

Snapshot read_snapshot(const Value& json, Files& files) {
  const std::string tenant = json["tenant"].string();
  return {.id = json["id"].string(),
          .tenant = tenant,
          .sandbox_id = json["sandbox_id"].string(),
          .purpose = json["purpose"].string(),
          .created_at = read_time(json["created_at_ms"]),
          .config = read_sandbox_config(json["heritage"]),
          .stack = read_stack(json["stack"], files, tenant)};
}

}  // namespace mayfly::agent
