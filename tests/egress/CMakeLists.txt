mayfly_test(egress_test
  SOURCES
    decision_test.cc
    dns_test.cc
    gateway_test.cc
    outside_test.cc
    policy_test.cc
  USES agent)
