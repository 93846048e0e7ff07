#include "api/wire/sandbox_json.h"

#include <nlohmann/json.hpp>

#include "agent/sandbox/fields.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

namespace guest = protocol::guest;
using base::Json;
using base::Value;

constexpr std::size_t kMaxLabels = 64;
constexpr std::size_t kMaxLabelName = 128;
constexpr std::size_t kMaxLabelValue = base::kKiB;
constexpr std::size_t kMaxForks = 64;
constexpr std::size_t kMaxCodeBytes = 8 * base::kMiB;

std::optional<std::chrono::seconds> read_span(const Value& body, std::string_view key) {
  return body.find(key).transform([](const Value& value) {
    return std::chrono::seconds(
        value.integer<std::uint32_t>(1, agent::Lifecycle::kLongest.count()));
  });
}

agent::Strings read_metadata(const Value& body) {
  agent::Strings labels;
  if (const auto metadata = body.find("metadata")) {
    for (const auto& [name, value] : metadata->members()) {
      if (labels.size() == kMaxLabels || name.empty() || name.size() > kMaxLabelName ||
          value.string().size() > kMaxLabelValue) {
        metadata->reject(fmt::format(
            "holds up to {} strings, with names of 1 to {} bytes and values of up to {}",
            kMaxLabels, kMaxLabelName, kMaxLabelValue));
      }
      labels[name] = value.string();
    }
  }
  return labels;
}

const std::string& read_code(const Value& body, std::string_view key) {
  const std::string& code = body[key].string();
  if (code.size() > kMaxCodeBytes) {
    base::fail(base::ErrorKind::kTooLarge, "\"{}\" is larger than the limit of {} MiB", key,
               kMaxCodeBytes / base::kMiB);
  }
  return code;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

agent::NewSandbox read_new_sandbox(const Value& body) {
  body.allow_only({"template", "from_snapshot", "ttl_seconds", "max_lifetime_seconds", "persistent",
                   "metadata", "env", "writable", "memory_mb", "egress", "secrets", "network"});
  const auto folded = [](const Value& value) { return base::fold(value.string()); };
  agent::NewSandbox wanted{
      .template_name = body.find("template").transform(folded).value_or(agent::kDefaultTemplate),
      .memory_bytes = body.find("memory_mb").transform(read_memory),
      .from_snapshot = body.find("from_snapshot").transform(folded),
      .metadata = read_metadata(body),
      .env = agent::read_env(body),
      .writable = body.find("writable").transform(agent::read_writable),
      .network = agent::read_network_options(body)};
  if (wanted.memory_bytes && wanted.from_snapshot) {
    body["memory_mb"].reject("cannot go with from_snapshot, which has its own");
  }
  read_lifecycle(body, wanted.lifecycle);
  return wanted;
}

std::uint64_t read_memory(const Value& value) {
  const auto mib = value.integer<std::uint64_t>(256, 65536);
  if (mib % 128 != 0) {
    value.reject("must be a multiple of 128");
  }
  return mib * base::kMiB;
}

agent::Forks read_forks(const Value& body) {
  body.allow_only({"count", "ttl_seconds", "metadata"});
  const auto count = body.find("count");
  return {.count = count ? count->integer<std::size_t>(1, kMaxForks) : 1,
          .ttl = read_span(body, "ttl_seconds"),
          .metadata = read_metadata(body)};
}

void read_lifecycle(const Value& body, agent::Lifecycle& lifecycle) {
  if (const auto ttl = read_span(body, "ttl_seconds")) {
    lifecycle.ttl = ttl;
  }
  lifecycle.max_lifetime = read_span(body, "max_lifetime_seconds").value_or(lifecycle.max_lifetime);
  lifecycle.persistent = read_flag(body, "persistent", lifecycle.persistent);
}

guest::Exec read_exec(const Value& body, const agent::Limits& limits) {
  guest::Exec exec{.command = read_code(body, "cmd"),
                   .folder = agent::read_text(body, "cwd"),
                   .env = agent::read_env(body),
                   .timeout = agent::read_timeout(body, limits)};
  if (exec.command.contains('\0')) {
    body["cmd"].reject("cannot hold a NUL character");
  }
  if (!exec.folder.empty() && !agent::is_path(exec.folder)) {
    body["cwd"].reject("must be a path");
  }
  return exec;
}

guest::Cell read_cell(std::string session, const Value& body, const agent::Limits& limits) {
  using std::chrono::milliseconds;
  guest::Cell cell{
      .session = std::move(session), .code = read_code(body, "code"), .timeout = limits.timeout};
  if (const auto timeout = body.find("timeout_ms")) {
    cell.timeout =
        milliseconds(timeout->integer<std::uint64_t>(1, milliseconds(limits.max_timeout).count()));
  }
  return cell;
}

Json describe(const agent::SandboxInfo& sandbox) {
  const agent::SandboxRecord& record = *sandbox.record;
  const agent::VmSpec& spec = record.config.spec;
  const auto& writable = record.config.writable;
  // Another request may have deleted it while this one was being answered.
  const bool deleted = sandbox.status == agent::SandboxStatus::kDeleted;
  Json json = {
      {"id", record.id},
      {"tenant", record.tenant},
      {"template", spec.template_name},
      {"status", name_of(deleted ? agent::SandboxStatus::kFailed : sandbox.status)},
      {"cpu", spec.vcpus},
      {"memory_mb", spec.memory_bytes / base::kMiB},
      {"metadata", record.metadata},
      {"boot_ms", record.boot_ms},
      {"boot_mode", "snapshot"},
      {"created_at", base::time_text(record.created_at)},
      {"saved_at", record.last_save ? Json(base::time_text(record.last_save->at)) : Json()},
      {"from_snapshot", text_or_null(record.from_snapshot)},
      {"writable", writable ? Json(*writable) : Json()},
      {"host", text_or_null(sandbox.host_name)},
      {"network", !record.unplugged},
      {"secrets", sandbox.secrets},
      {"error", text_or_null(deleted ? "it has been deleted" : sandbox.error)}};
  json.update(describe(record.lifecycle));
  return json;
}

Json describe(const agent::Lifecycle& lifecycle) {
  return {{"ttl_seconds", lifecycle.ttl.value_or(agent::Lifecycle::kKeptFor).count()},
          {"max_lifetime_seconds", lifecycle.max_lifetime.count()},
          {"persistent", lifecycle.persistent},
          {"pauses_when_idle", lifecycle.pauses_when_idle()}};
}

Json describe(const agent::Snapshot& snapshot) {
  return {{"id", snapshot.id},
          {"tenant", snapshot.tenant},
          {"sandbox_id", snapshot.sandbox_id},
          {"template", snapshot.config.spec.template_name},
          {"size_bytes", snapshot.stack.own_bytes()},
          {"created_at", base::time_text(snapshot.created_at)},
          {"digest", snapshot.stack.digest},
          {"purpose", text_or_null(snapshot.purpose)}};
}

}  // namespace mayfly::api
