#include "vmm/jail/signals.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/fd.h"

namespace mayfly::vmm::jail {
namespace {

constexpr std::array kFatalSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGABRT, SIGBUS, SIGSEGV};
constexpr int kSignalStatus = 128;

std::atomic<void (*)()> last_act_to_do = nullptr;

void raise_by_default(int signal) {
  sigset_t only;
  sigset_t before;
  sigemptyset(&only);
  sigaddset(&only, signal);
  ::raise(signal);
  ::sigprocmask(SIG_UNBLOCK, &only, &before);
  ::sigprocmask(SIG_SETMASK, &before, nullptr);
}

[[noreturn]] void end_like(int status) {
  const int code = WIFSIGNALED(status) ? kSignalStatus + WTERMSIG(status) : WEXITSTATUS(status);
  if (code > kSignalStatus) {
    ::prctl(PR_SET_DUMPABLE, 0);  // Our core would say nothing about the child's crash.
    std::signal(code - kSignalStatus, SIG_DFL);
    raise_by_default(code - kSignalStatus);
  }
  std::_Exit(code);
}

[[noreturn]] void relay(pid_t child, const sigset_t& signals) {
  // Whoever is at the other end of a descriptor should see it close when the child closes it.
  ::close_range(0, ~0U, 0);
  while (true) {
    const int signal = ::sigwaitinfo(&signals, nullptr);
    if (int status = 0; ::waitpid(child, &status, WNOHANG) == child) {
      end_like(status);
    }
    if (signal == SIGTSTP) {
      ::kill(child, SIGSTOP);
      raise_by_default(SIGTSTP);
      ::kill(child, SIGCONT);
    } else if (signal > 0 && signal != SIGCHLD) {
      ::kill(child, signal);
    }
  }
}

}  // namespace

void handle_fatal_signals() {
  for (const int signal : kFatalSignals) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      action.sa_handler = die_of;
      action.sa_flags = SA_RESETHAND | SA_NODEFER;
      ::sigaction(signal, &action, nullptr);
    }
  }
}

void before_death(void (*last_act)()) { last_act_to_do = last_act; }

void die_of(int signal) {
  if (const auto last_act = last_act_to_do.exchange(nullptr)) {
    last_act();
  }
  ::raise(signal);
  std::_Exit(kSignalStatus + signal);
}

void fork_and_relay_signals() {
  // Job control stops at the session's edge, so a child in the background would steal keys.
  if (const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
      foreground > 0 && foreground != ::getpgrp()) {
    ::dup2(base::open_file("/dev/null").get(), STDIN_FILENO);
  }

  sigset_t relayed;
  sigset_t before;
  sigemptyset(&relayed);
  for (const int signal : kFatalSignals) {
    sigaddset(&relayed, signal);
  }
  sigaddset(&relayed, SIGTSTP);
  sigaddset(&relayed, SIGCHLD);
  std::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &relayed, &before);

  if (const pid_t child = base::check(::fork(), "cannot start the jailed process"); child > 0) {
    relay(child, relayed);
  }
  // A process group reaches across pid namespaces, and a controlling terminal can be typed into.
  base::check(::setsid(), "cannot start a session");
  ::sigprocmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace mayfly::vmm::jail
