#include "rootfs/guest/reaper.h"

#include <sys/eventfd.h>
#include <sys/wait.h>

#include <csignal>

namespace mayfly::rootfs {
namespace {

sigset_t child_signal() {
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, SIGCHLD);
  return set;
}

}  // namespace

Reaper::Watch::Watch(Reaper& reaper) : reaper_(reaper) {
  const std::scoped_lock lock(reaper_.mutex_);
  reaper_.watches_.push_back(this);
}

Reaper::Watch::~Watch() {
  const std::scoped_lock lock(reaper_.mutex_);
  std::erase(reaper_.watches_, this);
}

std::optional<std::uint8_t> Reaper::Watch::exit_code() const {
  const std::scoped_lock lock(reaper_.mutex_);
  return exit_code_;
}

Reaper::Reaper() {
  const sigset_t set = child_signal();
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
}

void Reaper::reap_forever() {
  for (const sigset_t set = child_signal();; ::sigwaitinfo(&set, nullptr)) {
    int status = 0;
    for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
      record(child, status);
    }
  }
}

void Reaper::record(pid_t child, int status) {
  const std::scoped_lock lock(mutex_);
  for (Watch* watch : watches_) {
    // A later orphan may have been given the same id.
    if (watch->id_ == child && !watch->exit_code_) {
      watch->exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      ::eventfd_write(watch->ended_.get(), 1);
    }
  }
}

}  // namespace mayfly::rootfs
