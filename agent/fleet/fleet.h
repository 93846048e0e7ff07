// Makes this agent one of a fleet: builds the parts, connects them to the host, and runs them.
#pragma once

#include "agent/fleet/remote_sandboxes.h"
#include "agent/fleet/roaming.h"

namespace mayfly::agent::fleet {

/// Adds a block rule for each member of etcd, so that no tenant's policy can open the way to it.
Config blocking_etcd(Config config, const std::optional<FleetConfig>& fleet);

class Fleet final : public FleetHooks {
 public:
  /// From then on, the host's keys, snapshots and templates follow the fleet's records.
  Fleet(FleetConfig settings, HostState& host);

  /// Runs until it is cancelled.
  Task<> run();
  /// An agent that is stopping uploads nothing more, since it may be back in a moment.
  void stop_publishing() { is_stopping_ = true; }
  /// Call it once the sandboxes have been paused.
  Task<> leave();

  std::string host_name() const override { return config.host_name; }
  void require_connected() const override { registry.require_connected(); }
  Task<> catch_up() override { return registry.catch_up(); }
  Task<> commit(Store::Change change) override { return records.commit(std::move(change)); }
  Task<> claim(const Sandbox& sandbox) override { return ownership.claim(sandbox); }
  void note_change(const std::string& id) override { ownership.note_change(id); }
  Task<> publish(const Sandbox& sandbox) override { return ownership.publish(sandbox); }
  Task<> withdraw(std::string id) override { co_await ownership.withdraw(id, hosts.id()); }
  Task<> publish_save(Sandbox& sandbox) override;
  Task<> fetch(LayerStack stack) override;
  void distrust(const LayerStack& stack) override { layers.distrust(stack.files()); }
  std::uint64_t fetched_bytes() const override { return layers.fetched_bytes(); }

  // Each part uses only those above it.
  const FleetConfig config;
  /// For S3 and for peers. Only etcd is shown the client's certificate.
  HttpClient client;
  HttpClient etcd_client;
  Etcd etcd{config.etcd, config.etcd_login, etcd_client};
  Registry registry{etcd, config.key};
  CredentialCache credentials;
  S3 s3{config.s3, config.s3_region, credentials, client};
  LayerStore layers;
  Membership hosts;
  SharedRecords records;
  Ownership ownership{config.key, registry, layers, hosts, records};
  RemoteSandboxes remote;
  Roaming roaming;

 private:
  Task<> keep_reconciled();
  Task<> import_host();
  Task<> keep_tidy();

  HostState& host_;
  bool is_stopping_ = false;
};

}  // namespace mayfly::agent::fleet
