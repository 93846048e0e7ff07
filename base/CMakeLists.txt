mayfly_library(base
  SOURCES error.cc fd.cc file.cc format.cc guest_memory.cc json.cc mapping.cc namespaces.cc
    process.cc random.cc text.cc time.cc version.cc
  USES nlohmann_json::nlohmann_json Threads::Threads)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS MAYFLY_VERSION="${PROJECT_VERSION}")
