# The layers, from the bottom up. Each can include only those that it uses, and what they use.

mayfly_layer(async USES base Boost::headers spdlog::spdlog Threads::Threads)
target_compile_definitions(agent_async
  PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED)

mayfly_layer(net USES agent_async protocol Boost::url OpenSSL::SSL ${cares_LIBRARIES})

mayfly_layer(store USES agent_net snapshot SQLite::SQLite3 ${xxhash_LIBRARIES})

mayfly_layer(gateway USES agent_store ${brotli_LIBRARIES} ${zlib_LIBRARIES} ${zstd_LIBRARIES})

mayfly_layer(config USES agent_gateway tomlplusplus::tomlplusplus)

mayfly_layer(runtime USES agent_config)

mayfly_layer(guest USES agent_runtime)

mayfly_layer(templates USES agent_guest)

mayfly_layer(sandbox USES agent_templates)

mayfly_layer(fleet USES agent_sandbox)

mayfly_layer(hosting USES agent_sandbox)

mayfly_layer(daemon USES agent_fleet agent_hosting)

mayfly_layer(emulated USES agent_daemon)
mayfly_share(emulated-host emulated/host/build emulated/host/init)
