# Linked as mayfly-vmm is, so that its C library makes the same calls.
add_executable(jail-probe probe.cc)
target_link_libraries(jail-probe PRIVATE jail)
if(NOT MAYFLY_SANITIZE)
  target_link_options(jail-probe PRIVATE -static-pie)
endif()

mayfly_test(seccomp_test SOURCES seccomp_test.cc USES base)
target_compile_definitions(seccomp_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(seccomp_test jail-probe)

mayfly_test(jail_test LABEL linux SOURCES jail_test.cc USES vmm_process)
add_dependencies(jail_test jail-probe)

mayfly_test(launcher_test LABEL linux SOURCES launcher_test.cc USES agent_templates vmm_process)
add_dependencies(launcher_test jail-probe mayfly)

mayfly_test(networks_test LABEL linux SOURCES networks_test.cc USES agent_runtime vmm_process)
add_dependencies(networks_test mayfly-net)
