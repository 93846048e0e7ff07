// Applies the system-call filters of policy.cc. A call that a filter forbids ends the process, with
// a line that names it.
//
// Threads inherit filters, and can only add to them. So the process starts under one that lets it
// build a VM, and each thread narrows that before the guest can reach it.
#pragma once

#include <cstdint>

namespace mayfly::vmm::jail {

enum class Reach : std::uint8_t {
  kDescriptors,  ///< Only what the process holds, or is sent.
  kPaths,        ///< Also files and Unix sockets by name, and the terminal.
};

/// Call it while there is one thread, once the event loop and the io_uring exist.
void filter_process(Reach reach);

/// Each narrows the calling thread's filter for good. In a process without one, they do nothing.
void filter_loop_thread();
void filter_vcpu_thread();

}  // namespace mayfly::vmm::jail
