#include "agent/sandbox/guest_clocks.h"

#include <sys/timerfd.h>

#include <limits>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/guest/guest_request.h"
#include "agent/net/stream.h"
#include "agent/sandbox/host_state.h"

namespace mayfly::agent {
namespace {

/// Guests get the time one after another, so that it is still right when each reads it. The next
/// one waits no longer than this for a guest that is slow.
constexpr std::chrono::milliseconds kTurnOfAGuest{250};

/// Becomes readable when the clock is set, and when the host wakes from sleep.
base::Fd watch_host_clock() {
  base::Fd timer(base::check(::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK),
                             "cannot watch the host's clock"));
  const itimerspec never{.it_value = {.tv_sec = std::numeric_limits<std::time_t>::max()}};
  base::check(
      ::timerfd_settime(timer.get(), TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, nullptr),
      "cannot watch the host's clock");
  return timer;
}

Task<> set_clock_of_call(std::string id, std::shared_ptr<Vm> vm) {
  WakeInfo wake_info{std::move(id)};
  co_await ask_guest(*vm, protocol::guest::Ping(), std::move(wake_info));
}

Task<> set_clock_and_tell(std::string id, Task<> setting, std::shared_ptr<Deadline> turn) {
  const Failure failure = co_await failure_of(std::move(setting));
  turn->set({});
  if (failure) {
    log_warning(fmt::format("cannot set the clock of {}: {}", id, failure->what()));
  }
}

Task<> take_turn(TaskGroup& background, std::string id, Task<> setting) {
  const auto turn = std::make_shared<Deadline>();
  turn->set(kTurnOfAGuest);
  background.start(set_clock_and_tell(std::move(id), std::move(setting), turn));
  co_await turn->passed();
}

}  // namespace

Task<> keep_guest_clocks_right(HostState& host) {
  base::Fd timer = watch_host_clock();
  while (true) {
    co_await until_readable(timer);
    // The new timer notices a jump that comes while the guests are being told of this one.
    timer = watch_host_clock();
    co_await set_guest_clocks(host);
  }
}

Task<> set_guest_clocks(HostState& host) {
  Services& services = host.services;
  const auto calls = services.running_calls;
  for (const auto& [id, weak] : calls) {
    if (!weak.expired()) {
      Task<> setting = set_clock_of_call(id, weak.lock());
      co_await take_turn(services.background, id, std::move(setting));
    }
  }
  std::vector<SandboxRef> sandboxes;
  const auto add = [&](const SandboxRef& sandbox) { sandboxes.push_back(sandbox); };
  co_await host.sandboxes.for_each(add);
  for (const SandboxRef& sandbox : sandboxes) {
    if (sandbox->status() == SandboxStatus::kRunning) {
      co_await take_turn(services.background, sandbox->record().id,
                         sandbox->exclusively(&Sandbox::set_clock));
    }
  }
}

}  // namespace mayfly::agent
