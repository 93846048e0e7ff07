#include "rootfs/guest/reaper.h"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <tuple>

#include "base/error.h"

namespace mayfly::rootfs {
namespace {

/// A fork bomb makes orphans as fast as they are reaped, and a timeout has to get its turn.
constexpr int kMaxReapedAtOnce = 256;

}  // namespace

Reaper::Reaper() {
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
  signals_ = base::Fd(
      base::check(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "cannot make a signalfd"));
}

void Reaper::reap() {
  signalfd_siginfo signal;
  std::ignore = ::read(fd(), &signal, sizeof(signal));
  for (int reaped = 0; reaped < kMaxReapedAtOnce; ++reaped) {
    int status = 0;
    const pid_t child = ::waitpid(-1, &status, WNOHANG | __WALL);
    if (child <= 0) {
      return;
    }
    // A later orphan may have been given the same id.
    if (const auto found = watched_.find(child); found != watched_.end() && !found->second) {
      found->second = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
  }
  ::kill(::getpid(), SIGCHLD);
}

}  // namespace mayfly::rootfs
