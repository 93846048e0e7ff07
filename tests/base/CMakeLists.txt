mayfly_test(base_test
  SOURCES
    guest_memory_test.cc
    json_test.cc
    process_test.cc
  USES base)
