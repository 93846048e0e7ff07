# The fuzzers use the driver too.
add_library(fake_driver STATIC driver.cc)
target_include_directories(fake_driver PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fake_driver PUBLIC devices)

mayfly_test(devices_test
  SOURCES
    balloon_test.cc
    block_test.cc
    event_loop_test.cc
    mmio_test.cc
    net_test.cc
    queue_test.cc
    serial_test.cc
    vsock_test.cc
  USES fake_driver)
# A real tap needs privileges, so net_test.cc stands in for its ioctls.
target_link_options(devices_test PRIVATE LINKER:--wrap=ioctl)
