mayfly_test(bench_test
  SOURCES report_test.cc
  USES bench)
