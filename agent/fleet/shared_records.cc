#include "agent/fleet/shared_records.h"

#include <nlohmann/json.hpp>

#include "agent/store/keys.h"

namespace mayfly::agent::fleet {
namespace {

constexpr std::array kSharedKinds = {Keys::kKind, Snapshot::kKind, TenantTemplates::kKind};
constexpr int kCommitTries = 8;

/// These are enough to tell whether a host has a snapshot, its template, or only its image.
std::vector<std::string> first_files_of(const base::Value& record) {
  std::vector<std::string> names = files_named_in(record);
  names.resize(std::min<std::size_t>(names.size(), 3));
  return names;
}

}  // namespace

Task<> SharedRecords::put(std::string kind, std::string id, base::Json record,
                          std::function<void()> check) {
  const std::string text = base::to_json_text(record);
  if (text.size() > kMaxRecordBytes) {
    base::fail(base::ErrorKind::kTooLarge,
               "in a fleet, the record of a {} holds up to {} KiB. Use less env or metadata", kind,
               kMaxRecordBytes / base::kKiB);
  }
  const auto parsed = base::Value::parse_json(text, "a record");
  const std::vector<std::string> files = files_named_in(parsed);
  for (int tries = 0; tries < kCommitTries; ++tries) {
    registry_.require_connected();
    co_await layers_.upload_missing(files);
    check();
    Registry::Update update(registry_);
    update.if_unchanged(kind, id).put(kind, id, text);
    // No collection can have missed files that the record names already.
    const Record* old = registry_.find(kind, id);
    bool is_stored =
        (old != nullptr && files_named_in(old->json) == files) || layers_.pin(update, files);
    if (is_stored) {
      is_stored = co_await registry_.commit(update);
    }
    if (is_stored) {
      hosts_.note_held(first_files_of(parsed));
      co_return;
    }
  }
  base::fail(base::ErrorKind::kBusy, "other hosts keep changing that {}. Try again", kind);
}

base::Json SharedRecords::with_cpu(const base::Value& record) const {
  base::Json json = record.json();
  json["cpu"] = hosts_.self().cpu;
  return json;
}

Task<> SharedRecords::commit(Store::Change change) {
  if (change.json) {
    const auto record = base::Value::parse_json(*change.json, "a record");
    const std::function<void()> no_check = [] {};
    co_await put(change.kind, change.id, with_cpu(record), no_check);
    co_return;
  }
  if (!hosts_.has_imported()) {
    registry_.require_connected();
    deleted_early_.emplace(change.kind, change.id);
    co_await store_.commit(change);
  }
  Registry::Update removal(registry_);
  removal.erase(change.kind, change.id);
  co_await registry_.commit(removal);
}

Task<> SharedRecords::import_local() {
  for (const std::string kind : kSharedKinds) {
    const auto records = store_.load_by_id(kind);
    for (const auto& [id, record] : records) {
      const Store::Change removal{kind, id};
      const std::function<void()> check = [&] {
        if (deleted_early_.contains({removal.kind, removal.id})) {
          base::fail(base::ErrorKind::kBusy, "a {} was deleted while it was uploaded", kind);
        }
      };
      // The fleet may have a template of that name, which then wins.
      if (registry_.find(kind, id) == nullptr) {
        co_await put(kind, id, with_cpu(record), check);
      }
      co_await store_.commit(removal);
    }
  }
}

Needs SharedRecords::needs_of(const std::string& kind, const std::string& id) const {
  const Record* record = registry_.find(kind, id);
  if (record == nullptr) {
    return {};
  }
  const VmSpec spec = read_vm_spec(record->json.find("heritage").value_or(record->json)["model"]);
  Needs needs{spec.memory_bytes, record->json["cpu"].string(), first_files_of(record->json)};
  // The guest has seen no more than a host with that CPU offers.
  for (const Member& member : hosts_.all()) {
    if (member.cpu == needs.cpu && !member.cpu_features.empty()) {
      needs.cpu_features = member.cpu_features;
    }
  }
  return needs;
}

}  // namespace mayfly::agent::fleet
