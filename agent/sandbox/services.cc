#include "agent/sandbox/services.h"

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/fleet/fleet.h"

namespace mayfly::agent {
namespace {

Task<> flush_or_warn(AuditLog& audit) {
  try {
    co_await audit.flush();
  } catch (const base::Error& error) {
    log_warning(error.what());
  }
}

/// No tenant's policy may open the way to etcd.
Config guarding(Config config, const std::optional<FleetConfig>& fleet) {
  for (const ServerUrl& member : fleet ? fleet->etcd : std::vector<ServerUrl>()) {
    config.gateway.host_rules.block.push_back(gateway::Rule::parse(member.server.text()));
  }
  return config;
}

}  // namespace

Services::Services(Config settings, Spawner& spawner, Builder builder, Keeper keeper,
                   Dialer machine, std::optional<FleetConfig> fleet_config)
    : config(guarding(std::move(settings), fleet_config)),
      dialer(std::move(machine)),
      store(config.state_dir / "mayfly.db"),
      files(config.state_dir, keeper.checksum),
      audit(config.state_dir / "audit", config.audit_rotation, background),
      quotas(config),
      vault(config.state_dir),
      authority(config.state_dir, config.egress_ca_file),
      runtime(config, spawner, files, background),
      templates(std::move(builder), keeper.checksum, runtime, background),
      kept_templates(store, files, std::move(keeper)),
      tenant_templates(store, files, quotas),
      fleet(fleet_config ? std::make_unique<fleet::Fleet>(*fleet_config, *this) : nullptr) {
  if (!fleet) {
    fleet::require_no_fleet(store);
  }
}

Services::~Services() = default;

Task<> Services::catch_up() const {
  if (fleet) {
    co_await fleet->registry().catch_up();
  }
}

Task<> Services::bring(const Stack& stack) {
  if (fleet) {
    co_await fleet->bring(stack);
  }
  const Failure failure = co_await failure_of(verify_stack(stack));
  if (!failure || failure->kind() != base::ErrorKind::kCorrupt) {
    rethrow(failure);
    co_return;
  }
  runtime.pool().forget(stack.state->name());
  if (!fleet) {
    rethrow(failure);
  }
  log_warning(fmt::format("{}. It will be fetched again", failure->what()));
  distrust(stack);
  co_await fleet->bring(stack);
  co_await verify_stack(stack);
}

std::uint64_t Services::fetched_bytes() const {
  return fleet ? fleet->layers().fetched_bytes() : 0;
}

void Services::distrust(const Stack& stack) const {
  if (fleet) {
    fleet->layers().distrust(stack.files());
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
  return flush_or_warn(audit);
}

}  // namespace mayfly::agent
