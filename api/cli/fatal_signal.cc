#include "api/cli/fatal_signal.h"

#include <atomic>
#include <csignal>

namespace mayfly::api::cli {
namespace {

std::atomic<const std::function<void()>*> current = nullptr;

void act_and_end(int number) {
  if (const auto* action = current.load()) {
    (*action)();
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

OnFatalSignal::OnFatalSignal(std::function<void()> action) : action_(std::move(action)) {
  current = &action_;
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGPIPE, SIGTERM}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction old{};
    if (::sigaction(number, nullptr, &old) == 0 && old.sa_handler == SIG_DFL) {
      std::signal(number, act_and_end);
    }
  }
}

OnFatalSignal::~OnFatalSignal() { current = nullptr; }

}  // namespace mayfly::api::cli
