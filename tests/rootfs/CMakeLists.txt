mayfly_test(rootfs_test
  SOURCES
    account_test.cc dial_test.cc files_test.cc guest_test.cc
  USES guest)
