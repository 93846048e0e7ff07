mayfly_test(agent_test
  SOURCES
    audit_test.cc
    config_test.cc
    conversation_test.cc
    fleet_test.cc
    keys_test.cc
    network_chores_test.cc
    previews_test.cc
    quotas_test.cc
    records_test.cc
    store_test.cc
    task_test.cc
    tls_test.cc
    tunnel_test.cc
  USES agent)
