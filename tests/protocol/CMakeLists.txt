mayfly_test(protocol_test
  SOURCES
    frame_test.cc
    guest_test.cc
  USES protocol)
