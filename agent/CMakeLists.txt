mayfly_sources(sources)
mayfly_library(agent
  SOURCES ${sources}
  USES
    base protocol snapshot Boost::headers OpenSSL::SSL spdlog::spdlog SQLite::SQLite3
    Threads::Threads tomlplusplus::tomlplusplus ${brotli_LIBRARIES} ${cares_LIBRARIES}
    ${xxhash_LIBRARIES} ${zlib_LIBRARIES} ${zstd_LIBRARIES})
target_compile_definitions(agent PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED)

mayfly_share(emulated-host emulated/host/build emulated/host/init)
