#include "agent/sandbox/services.h"

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/templates/pruning.h"

namespace mayfly::agent {
namespace {

Task<> sync_or_warn(AuditLog& audit) {
  try {
    co_await audit.sync_records();
  } catch (const base::Error& error) {
    log_warning(error.what());
  }
}

}  // namespace

Services::Services(Config settings, Spawner& spawner, Builder builder, FileJobs file_jobs,
                   Dialer machine)
    : config(std::move(settings)),
      dialer(std::move(machine)),
      measure_disk(file_jobs.measure_disk ? file_jobs.measure_disk
                                          : std::bind_front(measure_host_disk, config.state_dir,
                                                            kTemplatesFolder, config.cache_bytes)),
      store(config.state_dir / "mayfly.db"),
      files(config.state_dir, file_jobs.checksum),
      audit(config.state_dir / "audit", config.audit_rotation, background),
      quotas(config),
      vault(config.state_dir),
      authority(config.state_dir, config.egress_ca_file),
      runtime(config, spawner, files, background),
      templates(std::move(builder), file_jobs.checksum, runtime, background),
      kept_templates(store, files, std::move(file_jobs)),
      tenant_templates(store, std::bind_front(&Services::commit_shared, this), files, quotas) {}

Task<> Services::catch_up() const {
  if (fleet != nullptr) {
    co_await fleet->catch_up();
  }
}

void Services::require_fleet() const {
  if (fleet != nullptr) {
    fleet->require_connected();
  }
}

void Services::note_change(const std::string& sandbox_id) const {
  if (fleet != nullptr) {
    fleet->note_change(sandbox_id);
  }
}

Task<> Services::commit_shared(Store::Change change) {
  return fleet != nullptr ? fleet->commit(std::move(change)) : store.commit(std::move(change));
}

void Services::check_room_to_store(const std::string& tenant) {
  quotas.check_stored(tenant, files.bytes_of(tenant), files.total_bytes());
}

Task<> Services::fetch_and_verify(const LayerStack& stack) {
  if (fleet != nullptr) {
    co_await fleet->fetch(stack);
  }
  const Failure failure = co_await failure_of(verify_stack(stack));
  if (!failure || failure->kind() != base::ErrorKind::kCorrupt) {
    rethrow(failure);
    co_return;
  }
  runtime.pool().forget(stack.state->name());
  if (fleet == nullptr) {
    rethrow(failure);
  }
  log_warning(fmt::format("{}. It will be fetched again", failure->what()));
  distrust(stack);
  co_await fleet->fetch(stack);
  co_await verify_stack(stack);
}

void Services::distrust(const LayerStack& stack) const {
  if (fleet != nullptr) {
    fleet->distrust(stack);
  }
}

Task<> Services::require_network_for(const gateway::Policy& policy) {
  if (!policy.allows_anything()) {
    co_return;
  }
  const std::string obstacle = co_await runtime.networks().obstacle();
  if (!obstacle.empty()) {
    base::fail(base::ErrorKind::kConflict, "sandboxes on this host have no network: {}", obstacle);
  }
}

Task<> Services::record_audit(const Caller& caller, std::string_view action,
                              const base::Json& details) {
  audit.record(caller, action, details);
  return sync_or_warn(audit);
}

}  // namespace mayfly::agent
