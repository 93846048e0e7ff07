mayfly_test(agent_test
  SOURCES
    config_test.cc
    conversation_test.cc
    tunnel_test.cc
  USES agent)
