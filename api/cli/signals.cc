#include "api/cli/signals.h"

#include <atomic>
#include <csignal>

#include "api/cli/output.h"

namespace mayfly::api::cli {
namespace {

std::atomic<const std::function<void()>*> fatal_signal_action = nullptr;
std::atomic<void (*)()> on_postponed_signal = nullptr;
std::atomic<int> postponed_signal = 0;

void run_action_and_die(int number) {
  if (const auto* action = fatal_signal_action.load()) {
    (*action)();
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

OnFatalSignal::OnFatalSignal(std::function<void()> action) : action_(std::move(action)) {
  fatal_signal_action = &action_;
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGPIPE, SIGTERM}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction old{};
    if (::sigaction(number, nullptr, &old) == 0 && old.sa_handler == SIG_DFL) {
      std::signal(number, run_action_and_die);
    }
  }
}

OnFatalSignal::~OnFatalSignal() { fatal_signal_action = nullptr; }

PostponedSignals::PostponedSignals(void (*notify)()) {
  on_postponed_signal = notify;
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  action.sa_handler = [](int number) {
    postponed_signal = number;
    on_postponed_signal.load()();
  };
  for (const int number : {SIGINT, SIGTERM}) {
    ::sigaction(number, &action, nullptr);
  }
}

PostponedSignals::~PostponedSignals() {
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
  if (is_pending()) {
    clear_status();
    std::raise(postponed_signal);
  }
}

bool PostponedSignals::is_pending() { return postponed_signal != 0; }

}  // namespace mayfly::api::cli
