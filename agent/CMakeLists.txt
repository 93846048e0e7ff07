mayfly_library(agent
  SOURCES
    async/asio.cc async/stream.cc async/task.cc async/task_group.cc
    config/folders.cc
    emulated/inside.cc emulated/machine.cc
    log.cc
    templates/cache_key.cc templates/recipes.cc
  USES base protocol Boost::headers spdlog::spdlog ${xxhash_LIBRARIES})
target_compile_definitions(agent PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED)

mayfly_share(emulated-host emulated/host/build emulated/host/init)
