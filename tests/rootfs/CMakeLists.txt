mayfly_test(rootfs_test
  SOURCES
    guest_test.cc
  USES guest)
