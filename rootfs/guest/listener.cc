#include "rootfs/guest/listener.h"

#include <linux/vm_sockets.h>
#include <sys/epoll.h>

#include <cstdio>
#include <thread>

#include "base/error.h"
#include "protocol/guest.h"

namespace mayfly::rootfs {
namespace {

/// As many connections as the VMM carries.
constexpr int kBacklog = 512;

constexpr int kFirstThreads = 2;
constexpr int kMaxIdleThreads = 4;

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

}  // namespace

Listener::Listener(std::function<void(base::Fd)> serve)
    : serve_(std::move(serve)),
      socket_(listen_for_agent()),
      epoll_(base::check(::epoll_create1(EPOLL_CLOEXEC), "cannot make an epoll instance")) {
  arm(EPOLL_CTL_ADD);
  for (int count = 0; count < kFirstThreads; ++count) {
    add_thread();
  }
}

void Listener::add_thread() {
  ++idle_threads_;
  try {
    std::thread(&Listener::take_turns, this).detach();
  } catch (const std::exception& error) {
    // Connections then wait until a thread is free.
    --idle_threads_;
    std::fprintf(stderr, "mayfly-guest: cannot start a thread: %s\n", error.what());
  }
}

void Listener::take_turns() {
  for (;;) {
    epoll_event event{};
    ::epoll_wait(epoll_.get(), &event, 1, -1);
    base::Fd connection(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    arm(EPOLL_CTL_MOD);
    if (!connection) {
      continue;
    }
    if (--idle_threads_ == 0) {
      add_thread();
    }
    serve_(std::move(connection));
    if (idle_threads_ >= kMaxIdleThreads) {
      return;
    }
    ++idle_threads_;
  }
}

void Listener::arm(int operation) {
  epoll_event event{.events = EPOLLIN | EPOLLONESHOT};
  base::check(::epoll_ctl(epoll_.get(), operation, socket_.get(), &event), "cannot watch vsock");
}

}  // namespace mayfly::rootfs
