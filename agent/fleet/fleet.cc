#include "agent/fleet/fleet.h"

#include "agent/async/log.h"
#include "agent/fleet/aws_credentials.h"

namespace mayfly::agent::fleet {

using namespace std::chrono_literals;

Config blocking_etcd(Config config, const std::optional<FleetConfig>& fleet) {
  for (const ServerUrl& member : fleet ? fleet->etcd : std::vector<ServerUrl>()) {
    config.gateway.host_rules.block.push_back(gateway::Rule::parse(member.server.text()));
  }
  return config;
}

Fleet::Fleet(FleetConfig settings, HostState& host)
    : config(std::move(settings)),
      client(host.services.dialer, config.ca_file),
      etcd_client(host.services.dialer, config.ca_file, config.etcd_certificate),
      credentials(config.credentials, config.read_credentials
                                          ? config.read_credentials
                                          : aws_credentials_here(host.services.dialer)),
      layers(registry, s3, host.services.files),
      hosts(config, host.services, etcd, registry),
      records(host.services.store, registry, layers, hosts),
      remote(host.services, hosts, ownership),
      roaming(host, registry, hosts, ownership),
      host_(host) {
  Services& services = host.services;
  services.fleet = this;
  services.files.set_remote_sizer(std::bind_front(&LayerStore::bytes_of, &layers));
  registry.follow(Keys::kKind, std::bind_front(&Keys::follow, &host.keys));
  registry.follow(Snapshot::kKind, std::bind_front(&Snapshots::follow, &host.snapshots));
  registry.follow(SandboxRecord::kKind, std::bind_front(&RemoteSandboxes::follow, &remote));
  registry.follow(TenantTemplates::kKind, [&services](const auto& id, const base::Value* record) {
    services.runtime.pool().forget(services.tenant_templates.follow(id, record));
  });
}

Task<> Fleet::run() { return both(hosts.run(), both(keep_reconciled(), keep_tidy())); }

Task<> Fleet::keep_reconciled() {
  for (std::optional<std::uint64_t> seen_session;;) {
    co_await sleep_for(500ms);
    if (is_stopping_ || !hosts.has_lease()) {
      continue;
    }
    if (!hosts.has_imported()) {
      co_await roaming.back_off_on_failure(import_host(), nullptr);
      continue;
    }
    roaming.reconcile_all();
    // Only now is every file claimed that a record names.
    if (!seen_session) {
      host_.services.background.start(host_.sandboxes.sweep_once_recovered());
    }
    if (std::exchange(seen_session, hosts.session()) != hosts.session()) {
      host_.services.background.start(registry.seal_clear_env());
    }
  }
}

/// Gives the fleet all that this host had before it first joined.
Task<> Fleet::import_host() {
  co_await records.import_local();
  const std::map<std::string, SandboxRef> all = host_.sandboxes.all();
  for (const auto& [id, sandbox] : all) {
    co_await roaming.reconcile(sandbox);
  }
  co_await hosts.note_imported();
}

Task<> Fleet::keep_tidy() {
  // A template's files are large, and the next snapshot would upload them again.
  constexpr auto kLayerGrace = 24h;
  while (true) {
    co_await sleep_for(10min);
    try {
      co_await remote.remove_expired();
      co_await registry.seal_clear_env();
      co_await records.collect_layers(kLayerGrace);
    } catch (const base::Error& error) {
      log_warning(fmt::format("cannot tidy the fleet's records: {}", error.what()));
    }
  }
}

Task<> Fleet::leave() {
  try {
    if (hosts.has_lease()) {
      co_await within(10s, ownership.withdraw_old_saves());
      co_await within(2s, hosts.revoke_lease());
    }
  } catch (const base::Error&) {
    log_info("the fleet will notice when this host's lease runs out");
  }
}

Task<> Fleet::publish_save(Sandbox& sandbox) {
  note_change(sandbox.record().id);
  return roaming.reconcile(sandbox.shared_from_this());
}

Task<> Fleet::fetch(LayerStack stack) {
  co_await layers.fetch(stack.files());
  const std::vector<std::string> first_files = {stack.state->name(), stack.image->name(),
                                                stack.memory.front()->name()};
  hosts.note_held(first_files);
}

}  // namespace mayfly::agent::fleet
