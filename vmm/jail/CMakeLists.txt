add_executable(seccomp-policy policy.cc)
target_include_directories(seccomp-policy PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(seccomp-policy PRIVATE base PkgConfig::seccomp)
set_target_properties(seccomp-policy PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
if(MAYFLY_SANITIZE)
  target_compile_definitions(seccomp-policy PRIVATE MAYFLY_SANITIZE)
endif()
add_custom_command(OUTPUT filters.cc COMMAND seccomp-policy filters.cc DEPENDS seccomp-policy)

mayfly_library(jail
  SOURCES
    ${CMAKE_CURRENT_BINARY_DIR}/filters.cc
    jail.cc
    seccomp.cc
    signals.cc
    tun_supply.cc
  USES base)
