add_custom_target(fuzzers)

# The fuzzers share their libraries with the tests, so only those that they explore count edges.
# Tracing comparisons too would cost their build a quarter more.
set(coverage -fsanitize-coverage=inline-8bit-counters,pc-table)
add_compile_options(${coverage})
foreach(library base protocol snapshot devices vmm firecracker_requests
    agent_net agent_gateway agent_guest api_wire api_http)
  target_compile_options(${library} PRIVATE ${coverage})
endforeach()

add_library(fuzz_input OBJECT input.cc)
target_include_directories(fuzz_input PUBLIC ${PROJECT_SOURCE_DIR})
add_library(fuzz_guest STATIC guest.cc)
target_link_libraries(fuzz_guest PUBLIC fake_driver)

# mayfly_fuzzer(NAME RUNS target...)
#
# NAME_fuzzer.cc defines the fuzz() of input.h. `scripts/test --full` gives it RUNS inputs from a
# fixed seed, and the other tiers replay the first tenth of those.
function(mayfly_fuzzer name runs)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_input ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
  mayfly_precompile(${name}_fuzzer USES ${ARGN})
  set(command ${name}_fuzzer -seed=1 -max_len=512 -len_control=0 -timeout=60)
  math(EXPR few "${runs} / 10")
  add_test(NAME ${name}_replay COMMAND ${command} -runs=${few})
  add_test(NAME ${name}_fuzzer COMMAND ${command} -runs=${runs})
  set_tests_properties(${name}_replay PROPERTIES LABELS replay TIMEOUT 600)
  set_tests_properties(${name}_fuzzer PROPERTIES LABELS fuzz TIMEOUT 600)
endfunction()

mayfly_fuzzer(api 500 firecracker_requests)
mayfly_fuzzer(balloon 2000 fuzz_guest vmm)
mayfly_fuzzer(block 2000 fuzz_guest)
mayfly_fuzzer(control 5000 protocol)
mayfly_fuzzer(dns 10000 agent_gateway)
mayfly_fuzzer(entropy 2000 fuzz_guest)
mayfly_fuzzer(http 2000 agent_gateway)
mayfly_fuzzer(loader 10000 vmm)
mayfly_fuzzer(masked_reply 2000 agent_gateway)
mayfly_fuzzer(mmio 2000 fuzz_guest)
mayfly_fuzzer(net 2000 fuzz_guest)
mayfly_fuzzer(queue 15000 fake_driver)
mayfly_fuzzer(serial 2000 devices)
mayfly_fuzzer(snapshot 5000 vmm)
mayfly_fuzzer(tls_hello 5000 agent_gateway)
mayfly_fuzzer(vsock 2000 fuzz_guest)
mayfly_fuzzer(guest_protocol 5000 api_wire)
mayfly_fuzzer(preview_reply 10000 api_http)
