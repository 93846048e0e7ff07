mayfly_test(protocol_test
  SOURCES
    control_test.cc
    frame_test.cc
    guest_test.cc
  USES protocol)
