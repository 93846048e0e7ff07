add_executable(restore-bench restore_bench.cc)
target_link_libraries(restore-bench PRIVATE vmm_process)

mayfly_test(bench_test
  SOURCES report_test.cc
  USES bench)
