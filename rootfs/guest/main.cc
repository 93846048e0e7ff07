// mayfly-guest, the guest's PID 1. The kernel drops every signal that PID 1 does not handle, so
// neither code nor a broken pipe can end it.

#include <linux/vm_sockets.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "rootfs/guest/boot.h"
#include "rootfs/guest/guest.h"

namespace mayfly::rootfs {
namespace {

constexpr int kBacklog = 16;
constexpr int kKeptHeap = base::kMiB;

base::Fd listen_for_agent() {
  base::Fd listener(base::check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                                "cannot make a vsock socket"));
  const sockaddr_vm address{
      .svm_family = AF_VSOCK, .svm_port = protocol::guest::kPort, .svm_cid = VMADDR_CID_ANY};
  base::check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
              "cannot bind vsock port {}", address.svm_port);
  base::check(::listen(listener.get(), kBacklog), "cannot listen on vsock");
  return listener;
}

void tune_for_few_exits() {
  // Code that prints then keeps the CPU until its turn is over, and its writes leave as one frame.
  const sched_param priority{};
  base::check(::sched_setscheduler(0, SCHED_BATCH, &priority), "cannot set the scheduling policy");
  // Memory that went back to the kernel after each chunk would be faulted in again for the next.
  ::mallopt(M_MMAP_THRESHOLD, kKeptHeap);
  ::mallopt(M_TRIM_THRESHOLD, kKeptHeap);
}

[[noreturn]] void serve() {
  boot();
  tune_for_few_exits();
  Reaper reaper;
  Guest guest(reaper);
  const base::Fd listener = listen_for_agent();
  for (;;) {
    std::array<pollfd, 2> polled = {
        {{.fd = listener.get(), .events = POLLIN}, {.fd = reaper.fd(), .events = POLLIN}}};
    ::poll(polled.data(), polled.size(), -1);
    if (polled[1].revents != 0) {
      reaper.reap();
    }
    if (base::Fd socket{
            ::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
      guest.serve(Connection(std::move(socket)));
    }
  }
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
