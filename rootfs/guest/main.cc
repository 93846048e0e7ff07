// mayfly-guest, the guest's PID 1. The kernel drops every signal that PID 1 does not handle, so
// neither code nor a broken pipe can end it.

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "rootfs/guest/boot.h"
#include "rootfs/guest/guest.h"
#include "rootfs/guest/listener.h"

namespace mayfly::rootfs {
namespace {

constexpr int kKeptHeap = base::kMiB;
constexpr std::size_t kStackSize = 256 * base::kKiB;

void tune_for_few_exits() {
  // Code that prints then keeps the CPU until its turn is over, and its writes leave as one frame.
  const sched_param priority{};
  base::check(::sched_setscheduler(0, SCHED_BATCH, &priority), "cannot set the scheduling policy");
  // Memory that went back to the kernel after each chunk would be faulted in again for the next.
  ::mallopt(M_MMAP_THRESHOLD, kKeptHeap);
  ::mallopt(M_TRIM_THRESHOLD, kKeptHeap);
}

/// All our memory is locked into a template, and its page tables are copied for every process.
void keep_threads_small() {
  ::mallopt(M_ARENA_MAX, 1);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kStackSize);
  ::pthread_setattr_default_np(&attributes);
}

[[noreturn]] void serve() {
  boot();
  tune_for_few_exits();
  keep_threads_small();
  System system;
  Guest guest(system);
  const Listener listener([&](base::Fd socket) { guest.serve(Connection(std::move(socket))); });
  std::thread(&Leftovers::tend_forever, &system.leftovers).detach();
  system.reaper.reap_forever();
}

}  // namespace
}  // namespace mayfly::rootfs

int main() {
  if (::getpid() != 1) {
    std::fputs("mayfly-guest is the first process of a sandbox, and runs nowhere else\n", stderr);
    return 2;
  }
  try {
    mayfly::rootfs::serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mayfly-guest: %s\n", error.what());
  }
  // Exiting would bury that line under a kernel panic.
  ::tcdrain(STDERR_FILENO);
  ::reboot(RB_AUTOBOOT);
}
