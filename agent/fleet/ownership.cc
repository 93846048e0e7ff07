#include "agent/fleet/ownership.h"

#include <nlohmann/json.hpp>

namespace mayfly::agent::fleet {
namespace {

constexpr const char* kSandboxKind = SandboxRecord::kKind;

}  // namespace

std::string Ownership::owner_of(const std::string& id) const {
  const Record* record = registry_.find(kSandboxKind, id);
  return record != nullptr ? record->json["host"].string() : "";
}

PublishedSandbox Ownership::read(const base::Value& json, Files& files) {
  SandboxRecord record = read_sandbox_record(json, files, Whose::kAnotherHosts);
  gateway::Secrets secrets;
  if (!record.secrets.empty()) {
    secrets = gateway::unseal_secrets(record.secrets, vault_, record.id);
  }
  return {std::move(record), std::move(secrets), json["host"].string(), json["host_name"].string()};
}

bool Ownership::is_published(const std::string& id) const {
  return published_in_.contains(id) && published_in_.at(id) == hosts_.session();
}

Task<> Ownership::claim(const Sandbox& sandbox) {
  SandboxRecord running = sandbox.record();
  const bool is_starting =
      std::exchange(running.status, SandboxStatus::kRunning) == SandboxStatus::kStarting;
  // Naming a new one's files can wait until it has started.
  if (is_starting) {
    running.last_save.reset();
  }
  note_change(running.id);
  return put(std::move(running), sandbox.secrets(), is_starting || !hosts_.has_imported());
}

Task<> Ownership::publish(const Sandbox& sandbox) {
  const SandboxRecord& record = sandbox.record();
  if (is_published(record.id)) {
    co_return;
  }
  const std::uint64_t session = hosts_.session();
  try {
    co_await put(record, sandbox.secrets(), !hosts_.has_imported());
  } catch (const base::Error& error) {
    base::fail(error.kind(),
               "the sandbox is {} on this host, but the others cannot be told yet: {}",
               name_of(record.status), error.what());
  }
  published_in_[record.id] = session;
}

base::Json Ownership::as_ours(base::Json record) const {
  const Member self = hosts_.self();
  record["host"] = self.id;
  record["host_name"] = self.name;
  record["host_url"] = self.url.text();
  return record;
}

/// A paused sandbox is stored with its files. Any other names the newest of its saves that has been
/// uploaded. Throws kBusy if it is another host's, or has been deleted and is not `is_new`.
Task<> Ownership::put(SandboxRecord record, const gateway::Secrets& secrets, bool is_new) {
  record.secrets = secrets.empty() ? "" : seal_secrets(secrets, vault_, record.id);
  record.console.clear();
  const bool names_save = record.status == SandboxStatus::kPaused ||
                          (record.last_save && layers_.has_all(record.chain->stack.files()));
  if (!names_save) {
    record.chain.reset();
    record.last_save.reset();
  }
  const std::string saved_as = names_save ? record.chain->stack.state->name() : "";
  base::Json json = as_ours(to_json(record));
  json["saved_as"] = saved_as;
  // A sandbox that has moved here, and has not been saved since, was saved on another host's CPU.
  const Record* old = registry_.find(kSandboxKind, record.id);
  const bool is_same_save = old != nullptr && old->json["saved_as"].string() == saved_as;
  json["cpu"] = is_same_save ? old->json["cpu"].string() : hosts_.self().cpu;
  if (!names_save && old != nullptr && old->json.find("last_save")) {
    for (const char* member : {"stack", "run", "saves", "last_save", "saved_as", "cpu"}) {
      json[member] = old->json[member].json();
    }
  }
  const std::function<void()> check = [&] {
    if (!is_ours(record.id) && !(is_new && owner_of(record.id).empty())) {
      base::fail(base::ErrorKind::kBusy, "the sandbox has just left this host. Try again");
    }
  };
  co_await records_.put(kSandboxKind, record.id, std::move(json), check);
}

Task<bool> Ownership::take(std::string id, Revision seen) {
  const Record* record = registry_.find(kSandboxKind, id);
  if (record == nullptr || record->changed != seen) {
    co_return false;
  }
  Registry::Update update(registry_);
  update.if_unchanged(kSandboxKind, id)
      .put(kSandboxKind, id, base::to_json_text(as_ours(record->json.json())));
  co_return co_await registry_.commit(update);
}

Task<bool> Ownership::withdraw(std::string id, std::string owner) {
  registry_.require_connected();
  bool is_removed = false;
  while (owner_of(id) == owner) {
    Registry::Update update(registry_);
    update.if_unchanged(kSandboxKind, id).erase(kSandboxKind, id);
    is_removed = co_await registry_.commit(update);
  }
  if (!owner_of(id).empty()) {
    base::fail(base::ErrorKind::kBusy, "the sandbox has just moved to another host. Try again");
  }
  co_return is_removed;
}

Task<> Ownership::withdraw_old_saves() {
  std::vector<Registry::Update> updates;
  for (const auto& [id, record] : registry_.all(kSandboxKind)) {
    if (is_ours(id) && record.json.find("last_save") &&
        record.json["status"].string() == name_of(SandboxStatus::kRunning)) {
      base::Json json = record.json.json();
      json.erase("last_save");
      json.erase("stack");
      updates.emplace_back(registry_)
          .if_unchanged(kSandboxKind, id)
          .put(kSandboxKind, id, base::to_json_text(json));
    }
  }
  for (const Registry::Update& update : updates) {
    co_await registry_.commit(update);
  }
}

}  // namespace mayfly::agent::fleet
