add_library(vmm_process STATIC vmm_process.cc)
target_include_directories(vmm_process PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(vmm_process PUBLIC base protocol)
add_dependencies(vmm_process mayfly-vmm tiny-guest)

mayfly_test(vmm_test
  SOURCES
    backing_test.cc
    x86_test.cc
  USES vmm vmm_process)

file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/format-1 ${CMAKE_CURRENT_BINARY_DIR}/format-1 SYMBOLIC)
mayfly_test(vmm_guest_test LABEL guest
  SOURCES
    memory_test.cc
    standalone_test.cc
    tiny_guest_test.cc
  USES vmm vmm_process)

mayfly_test(vmm_linux_test LABEL full
  SOURCES
    linux_guest_test.cc
  USES vmm_process)
add_dependencies(vmm_linux_test load-guest)
