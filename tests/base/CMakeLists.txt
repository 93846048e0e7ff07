mayfly_test(base_test
  SOURCES
    json_test.cc
  USES base)
