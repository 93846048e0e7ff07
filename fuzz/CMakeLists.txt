add_custom_target(fuzzers)

add_library(fuzz_input OBJECT input.cc)
target_include_directories(fuzz_input PUBLIC ${PROJECT_SOURCE_DIR})
add_library(fuzz_guest STATIC guest.cc)
target_link_libraries(fuzz_guest PUBLIC fake_driver)

# mayfly_fuzzer(NAME RUNS target...)
#
# NAME_fuzzer.cc defines the fuzz() of input.h. ctest gives it RUNS inputs, a few seconds' worth.
function(mayfly_fuzzer name runs)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_input ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
  add_test(NAME ${name}_fuzzer
    COMMAND ${name}_fuzzer -seed=1 -runs=${runs} -max_len=512 -len_control=0 -timeout=60)
  set_tests_properties(${name}_fuzzer PROPERTIES LABELS fuzz TIMEOUT 600)
endfunction()

mayfly_fuzzer(api 2000 firecracker_requests)
mayfly_fuzzer(block 2000 fuzz_guest)
mayfly_fuzzer(control 5000 protocol)
mayfly_fuzzer(dns 10000 agent)
mayfly_fuzzer(entropy 2000 fuzz_guest)
mayfly_fuzzer(loader 10000 vmm)
mayfly_fuzzer(mmio 2000 fuzz_guest)
mayfly_fuzzer(net 2000 fuzz_guest)
mayfly_fuzzer(queue 15000 fake_driver)
mayfly_fuzzer(serial 2000 devices)
mayfly_fuzzer(snapshot 5000 vmm)
mayfly_fuzzer(vsock 2000 fuzz_guest)
mayfly_fuzzer(guest_protocol 5000 api)
mayfly_fuzzer(preview_reply 10000 api)
