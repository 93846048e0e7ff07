add_subdirectory(jail)

mayfly_library(vmm
  SOURCES
    backing.cc
    board.cc
    control_server.cc
    kvm.cc
    machine.cc
    prefetcher.cc
    ram.cc
    saved_state.cc
    snapshot_folder.cc
    terminal.cc
    vcpu.cc
    verifier.cc
    x86/acpi.cc
    x86/boot.cc
    x86/cpuid.cc
    x86/loader.cc
    x86/msrs.cc
    x86/state.cc
    x86/touch.cc
  USES base devices jail protocol snapshot)

add_subdirectory(firecracker)

mayfly_program(mayfly-vmm STATIC SOURCES main.cc options.cc USES vmm firecracker)
