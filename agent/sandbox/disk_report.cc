#include "agent/sandbox/disk_report.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "agent/async/worker.h"
#include "agent/sandbox/host_state.h"
#include "agent/store/host_disk.h"

namespace mayfly::agent {
namespace {

constexpr std::array<std::string_view, 7> kDiskKindNames = {
    "templates", "snapshots", "sandboxes", "built_in_templates", "audit_log", "cache", "other"};

/// Something that keeps layers from being removed.
struct LayerHolder {
  /// Its sizes are so far only those of a spill file, which has no name.
  DiskReport::Item item;
  std::vector<FileRef> files;
  /// The caller cannot see a hidden one, and so cannot free what that shares with its own.
  bool is_hidden = false;
};

struct LayerUse {
  std::uint64_t bytes = 0;
  /// The first that the caller can see, if any.
  const LayerHolder* first = nullptr;
  bool has_other_holder = false;
  bool has_other_kind = false;
};

/// In the order of DiskKind.
Task<std::vector<LayerHolder>> holders_of(const HostState& host, const Caller& caller,
                                          const std::string& tenant) {
  std::vector<LayerHolder> holders;
  const TenantTemplates& templates = host.services.tenant_templates;
  for (const std::string& owner :
       tenant == kEveryTenant ? templates.tenants() : std::vector{tenant}) {
    for (const TenantTemplate* each : templates.list(owner)) {
      holders.push_back(
          {{DiskKind::kTemplates, each->spec.template_name, owner}, each->stack.files()});
    }
  }
  for (const Snapshot* each : host.snapshots.list(the_operator(), tenant)) {
    holders.push_back({{DiskKind::kSnapshots, each->id, each->tenant},
                       each->stack.files(),
                       each->config.is_hidden_from(caller)});
  }
  const auto add_sandbox = [&](const SandboxRef& sandbox) {
    const SandboxRecord& record = sandbox->record();
    if (tenant != kEveryTenant && record.tenant != tenant) {
      return;
    }
    holders.push_back({{DiskKind::kSandboxes, record.id, record.tenant},
                       record.chain ? record.chain->stack.files() : std::vector<FileRef>(),
                       record.config.is_hidden_from(caller)});
    if (const Vm* vm = sandbox->running_vm()) {
      LayerHolder& holder = holders.back();
      holder.files.push_back(vm->private_layer());
      holder.item.bytes = holder.item.freeable_bytes = vm->spilled_bytes();
    }
  };
  co_await host.sandboxes.for_each(add_sandbox);
  co_return holders;
}

using LayerUses = std::unordered_map<const StoredFile*, LayerUse>;

/// Asks the file system, since a StoredFile's own size may be that of a file in a fleet's store.
LayerUses uses_of_layers(const std::vector<LayerHolder>& holders) {
  LayerUses uses;
  for (const LayerHolder& holder : holders) {
    for (const FileRef& file : holder.files) {
      const auto [entry, is_new] = uses.try_emplace(file.get());
      LayerUse& use = entry->second;
      if (is_new && !file->is_built_in()) {
        use.bytes = space_of_file(file->path());
      }
      if (use.first == nullptr && !holder.is_hidden) {
        use.first = &holder;
      }
      use.has_other_holder |= use.first != &holder;
      use.has_other_kind |= holder.is_hidden || use.first->item.kind != holder.item.kind;
    }
  }
  return uses;
}

DiskReport report_on_layers(const std::vector<LayerHolder>& holders) {
  using enum DiskKind;
  DiskReport report;
  for (const DiskKind kind : {kTemplates, kSnapshots, kSandboxes}) {
    report.kinds[kind].count = std::ranges::count_if(holders, [&](const LayerHolder& each) {
      return each.item.kind == kind && !each.is_hidden;
    });
  }
  const LayerUses uses = uses_of_layers(holders);
  for (const auto& [file, use] : uses) {
    if (use.first != nullptr) {
      DiskReport::Total& total = report.kinds[use.first->item.kind];
      total.bytes += use.bytes;
      total.freeable_bytes += use.has_other_kind ? 0 : use.bytes;
    }
  }
  for (const LayerHolder& holder : holders) {
    if (holder.is_hidden) {
      continue;
    }
    DiskReport::Item& item = report.items.emplace_back(holder.item);
    report.kinds[item.kind].bytes += item.bytes;
    report.kinds[item.kind].freeable_bytes += item.bytes;
    for (const FileRef& file : holder.files) {
      const LayerUse& use = uses.at(file.get());
      item.bytes += use.bytes;
      item.freeable_bytes += use.has_other_holder ? 0 : use.bytes;
    }
  }
  std::ranges::sort(report.items, std::greater(), [](const DiskReport::Item& item) {
    return std::tie(item.freeable_bytes, item.bytes, item.id);
  });
  return report;
}

/// `unseen_bytes` is the part of the report that a walk of the state folder does not find.
void add_host(DiskReport& report, const HostDisk& disk, std::uint64_t unseen_bytes) {
  std::uint64_t layers = 0;
  for (const auto& [kind, total] : report.kinds) {
    layers += total.bytes;
  }
  layers -= unseen_bytes;
  report.kinds[DiskKind::kBuiltInTemplates] = {.bytes = disk.built_in_bytes};
  report.kinds[DiskKind::kAuditLog] = {.bytes = disk.audit_bytes};
  report.kinds[DiskKind::kCache] = {.bytes = disk.cache_bytes,
                                    .freeable_bytes = disk.prunable_bytes};
  // The emulated host may not have written all of its layers to the real disk yet.
  report.kinds[DiskKind::kOther] = {.bytes = std::max(disk.state_bytes, layers) - layers};
  report.free_bytes = disk.free_bytes;
}

}  // namespace

std::string_view name_of(DiskKind kind) { return kDiskKindNames.at(std::to_underlying(kind)); }

Task<DiskReport> report_disk(HostState& host, Caller caller, std::string tenant) {
  const Services& services = host.services;
  // Only the loop may drop a FileRef, so the job borrows these.
  const std::vector<LayerHolder> holders = co_await holders_of(host, caller, tenant);
  DiskReport report;
  std::function<void()> job = [&] { report = report_on_layers(holders); };
  co_await run_off_loop(caller.tenant, SIZE_MAX, std::move(job));
  if (tenant != kEveryTenant) {
    report.stored_bytes = services.files.bytes_of(tenant);
    report.stored_limit_bytes = services.config.allowance_of(tenant).stored_bytes;
    co_return report;
  }
  const HostDisk disk = co_await services.measure_disk();
  // In the emulated host, spill files are inside the disk's file.
  std::uint64_t unseen_bytes = 0;
  for (const LayerHolder& holder : holders) {
    unseen_bytes +=
        services.config.accel == Accel::kEmulated || holder.is_hidden ? 0 : holder.item.bytes;
  }
  add_host(report, disk, unseen_bytes);
  report.stored_bytes = services.files.total_bytes();
  report.stored_limit_bytes = services.config.stored_bytes;
  co_return report;
}

}  // namespace mayfly::agent
