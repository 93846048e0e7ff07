mayfly_test(rootfs_test
  SOURCES
    files_test.cc guest_test.cc
  USES guest)
