mayfly_library(bench
  SOURCES
    api_vmm.cc calls.cc control_vmm.cc fork.cc gateway.cc guest.cc hosts.cc io.cc memory.cc
    network.cc own_agent.cc parts.cc report.cc rounds.cc scale.cc stand_in_agent.cc tiny.cc
    transfer.cc waiting.cc
  USES api_cli api_doors vmm)
# It only waits for what it measures, so its time to compile matters more than its speed.
target_compile_options(bench PRIVATE $<$<CONFIG:Release>:-O1>)

mayfly_program(mayfly-bench SOURCES main.cc USES bench)

# It needs the path to a header, and nothing of the library.
mayfly_program(mayfly-bench-bare STATIC SOURCES bare.cc)
target_include_directories(mayfly-bench-bare PRIVATE ${PROJECT_SOURCE_DIR})

mayfly_program(mayfly-stand-in STATIC SOURCES stand_in.cc USES protocol snapshot)
target_include_directories(mayfly-stand-in PRIVATE ${PROJECT_SOURCE_DIR})

add_executable(bench-guest tiny_guest.S)
target_link_options(bench-guest PRIVATE -nostdlib -static -fno-sanitize=all -fuse-ld=bfd
  LINKER:-N,-Ttext=0x100000,--build-id=none,--no-warn-rwx-segments)
set_target_properties(bench-guest PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${MAYFLY_SHARE_DIR}/bench OUTPUT_NAME tiny-guest)
add_dependencies(programs bench-guest)
