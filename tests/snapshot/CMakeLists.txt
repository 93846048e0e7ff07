mayfly_test(snapshot_test
  SOURCES
    disk_test.cc
    format_test.cc
    merge_test.cc
  USES snapshot)
