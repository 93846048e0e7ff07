mayfly_test(snapshot_test
  SOURCES
    disk_test.cc
  USES snapshot)
