mayfly_test(firecracker_test
  SOURCES requests_test.cc
  USES firecracker)

mayfly_test(firecracker_guest_test LABEL guest
  SOURCES tiny_guest_test.cc
  USES firecracker vmm_process)
