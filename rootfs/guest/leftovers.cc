#include "rootfs/guest/leftovers.h"

#include <sys/epoll.h>

#include <chrono>
#include <span>
#include <thread>

#include "base/error.h"
#include "rootfs/guest/chunk.h"

namespace mayfly::rootfs {
namespace {

/// Between rounds, which take a chunk from each stream. So `yes &` mostly sleeps, and so do we.
constexpr std::chrono::milliseconds kRest(20);

}  // namespace

Leftovers::Leftovers()
    : epoll_(base::check(::epoll_create1(EPOLL_CLOEXEC), "cannot make an epoll instance")) {}

Leftovers::Id Leftovers::adopt(Outputs outputs, std::unique_ptr<Cgroup> cgroup) {
  const bool was_bomb = cgroup && cgroup->met_process_limit();
  if (was_bomb) {
    cgroup->kill();
  }
  Leftover leftover{std::move(outputs), std::move(cgroup), was_bomb};
  const std::scoped_lock lock(mutex_);
  const Id id = ++last_id_;
  if (tend(leftover)) {
    for (const base::Fd& output : leftover.outputs) {
      watch(output, EPOLLIN, id);
    }
    if (leftover.cgroup) {
      watch(leftover.cgroup->events(), EPOLLPRI, id);
      watch(leftover.cgroup->process_events(), EPOLLPRI, id);
    }
    leftovers_.emplace(id, std::move(leftover));
  }
  return id;
}

Leftovers::Outputs Leftovers::reclaim(Id id) {
  const std::scoped_lock lock(mutex_);
  auto node = leftovers_.extract(id);
  if (!node || !tend(node.mapped())) {
    return {};
  }
  for (const base::Fd& output : node.mapped().outputs) {
    unwatch(output);
  }
  return std::move(node.mapped().outputs);
}

bool Leftovers::killed_a_bomb() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(killed_a_bomb_, false);
}

void Leftovers::tend_forever() {
  for (std::array<epoll_event, 64> events;; std::this_thread::sleep_for(kRest)) {
    const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), -1);
    const std::scoped_lock lock(mutex_);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const auto found = leftovers_.find(Id{event.data.u64});
      if (found != leftovers_.end() && !tend(found->second)) {
        leftovers_.erase(found);
      }
    }
  }
}

bool Leftovers::tend(Leftover& leftover) {
  auto& [outputs, cgroup, is_killed] = leftover;
  for (base::Fd& output : outputs) {
    if (output && is_end(read_chunk(output))) {
      unwatch(output);
      output = {};
    }
  }
  if (cgroup && cgroup->met_process_limit() && !is_killed) {
    cgroup->kill();
    is_killed = killed_a_bomb_ = true;
  }
  if (cgroup && cgroup->is_empty()) {
    cgroup.reset();
  }
  return outputs[0] || outputs[1] || cgroup;
}

// This runs in destructors, and fails only for a closed stream or for want of kernel memory.
void Leftovers::watch(const base::Fd& fd, std::uint32_t events, Id id) {
  epoll_event event{.events = events, .data = {.u64 = id}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd.get(), &event);
}

void Leftovers::unwatch(const base::Fd& fd) {
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd.get(), nullptr);
}

}  // namespace mayfly::rootfs
