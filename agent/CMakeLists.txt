mayfly_library(agent
  SOURCES
    agent.cc base64.cc digest.cc log.cc services.cc
    async/asio.cc async/listener.cc async/splice.cc async/stream.cc async/task.cc
    async/task_group.cc async/tls.cc async/tls_stream.cc async/worker.cc
    audit/audit_log.cc audit/chain.cc audit/format.cc audit/redact.cc audit/search.cc
    audit/verify.cc audit/writer.cc
    config/config.cc config/fleet_config.cc config/folders.cc config/host.cc
    egress/address.cc egress/authority.cc egress/certificates.cc egress/connection.cc
    egress/decision.cc egress/denials.cc egress/dns.cc egress/gateway.cc egress/ledger.cc
    egress/passage.cc egress/places.cc egress/policy.cc egress/secrets.cc egress/sockets.cc
    egress/stand_ins.cc egress/vault.cc egress/yardstick.cc
    emulated/chore_frames.cc emulated/chores.cc emulated/inside.cc emulated/machine.cc
    emulated/network_chores.cc emulated/supervisor.cc emulated/tunnel.cc
    fleet/etcd.cc fleet/fleet.cc fleet/layer_store.cc fleet/members.cc fleet/pieces.cc
    fleet/registry.cc fleet/roaming.cc fleet/s3.cc
    http/client.cc http/parser.cc
    keys/admin_key.cc keys/keys.cc
    launcher/adoption.cc launcher/cgroups.cc launcher/console.cc launcher/launcher.cc
    launcher/pool.cc launcher/protections.cc launcher/vmm.cc
    network/dial.cc network/networks.cc network/outside.cc network/proxy.cc network/resolver.cc
    previews/crowd.cc previews/names.cc previews/previews.cc
    sandboxes/audited_call.cc sandboxes/commands.cc sandboxes/conversation.cc sandboxes/errand.cc
    sandboxes/guest_channel.cc sandboxes/guest_files.cc sandboxes/one_shot.cc sandboxes/reach.cc
    sandboxes/records.cc sandboxes/reply_checker.cc sandboxes/sandbox.cc sandboxes/sandboxes.cc
    sandboxes/sandbox_in_fleet.cc sandboxes/sandbox_lifetime.cc sandboxes/snapshots.cc sandboxes/vm.cc
    state/state_folder.cc state/store.cc state/usage.cc
    storage/files.cc storage/keep.cc storage/kept_templates.cc storage/stack.cc
    templates/bake.cc templates/builds.cc templates/cache_key.cc templates/catalog.cc
    templates/origin.cc templates/own_templates.cc templates/pruning.cc templates/recipes.cc
    templates/rehearsal.cc templates/template.cc templates/templates.cc
    tenants/quotas.cc
    traffic/first_line.cc traffic/guest_side.cc traffic/hello.cc traffic/http_watch.cc
    traffic/inspector.cc traffic/link.cc traffic/message.cc traffic/request.cc
    traffic/substitution.cc traffic/tls_watch.cc
  USES
    base protocol snapshot Boost::headers OpenSSL::SSL spdlog::spdlog SQLite::SQLite3
    Threads::Threads tomlplusplus::tomlplusplus ${cares_LIBRARIES} ${xxhash_LIBRARIES} ${zstd_LIBRARIES})
target_compile_definitions(agent PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED)

mayfly_share(emulated-host emulated/host/build emulated/host/init)
