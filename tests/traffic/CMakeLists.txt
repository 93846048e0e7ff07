mayfly_test(traffic_test
  SOURCES
    inspector_test.cc
    passage_test.cc
    secrets_test.cc
  USES agent)
