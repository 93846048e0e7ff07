// Stores records in the registry together with the files that they name.
#pragma once

#include "agent/fleet/layer_store.h"
#include "agent/fleet/membership.h"
#include "agent/sandbox/records.h"

namespace mayfly::agent::fleet {

class SharedRecords {
 public:
  /// etcd keeps every version of a record until it is compacted.
  static constexpr std::size_t kMaxRecordBytes = 256 * base::kKiB;

  SharedRecords(Store& store, Registry& registry, LayerStore& layers, Membership& hosts)
      : store_(store), registry_(registry), layers_(layers), hosts_(hosts) {}

  /// Uploads the files, and then stores the record. `check` throws if the record that the registry
  /// has at that moment must not be replaced.
  Task<> put(std::string kind, std::string id, base::Json record, std::function<void()> check);

  /// Stores or removes a key, a snapshot or a tenant's template.
  Task<> commit(Store::Change change);
  /// Moves the records of those three kinds from this host's store to the fleet.
  Task<> import_local();

  /// What the VM of this snapshot, template or paused sandbox needs of a host.
  Needs needs_of(const std::string& kind, const std::string& id) const;

  /// Removes the layers that no record has named for `grace`, and returns their number.
  Task<std::size_t> collect_layers(std::chrono::seconds grace) {
    return layers_.collect({Snapshot::kKind, TenantTemplates::kKind, SandboxRecord::kKind}, grace);
  }

 private:
  base::Json with_cpu(const base::Value& record) const;

  Store& store_;
  Registry& registry_;
  LayerStore& layers_;
  Membership& hosts_;
  /// The kinds and ids of what was deleted before the import ended.
  std::set<std::pair<std::string, std::string>> deleted_early_;
};

}  // namespace mayfly::agent::fleet
