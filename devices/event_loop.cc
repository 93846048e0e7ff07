#include "devices/event_loop.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"
#include "devices/event.h"

namespace mayfly::devices {
namespace {

/// What epoll is asked for, by Watch::Event.
constexpr std::array<std::uint32_t, 4> kEpollEvents = {EPOLLIN, EPOLLOUT, EPOLLHUP,
                                                       EPOLLIN | EPOLLET};

}  // namespace

/// The descriptor stays in the epoll set once its handler has run, because most handlers wait for
/// the same again. It is narrowed only when it reports an event that nobody awaits.
struct Watch::State : std::enable_shared_from_this<State> {
  State(EventLoop::Context& owner, int watched) : context(owner), fd(watched) {}

  /// Returns epoll_ctl()'s result.
  int ask_epoll_for(std::uint32_t events);
  void take(std::uint32_t events);

  EventLoop::Context& context;
  const int fd;
  bool is_in_set = false;
  std::uint32_t asked_for = 0;
  std::array<Handler, kEpollEvents.size()> handlers;
};

/// A turn polls once, runs the handlers of the descriptors that are ready, and then runs what has
/// been posted by that time. So work that such a handler posts needs no further system call.
struct EventLoop::Context {
  using Clock = std::chrono::steady_clock;

  /// Returns nothing if the loop is stopped, or if nothing is ready and it may not sleep.
  Handler next(bool may_sleep);
  void take_posted();
  void poll(bool may_sleep);
  int milliseconds_to_sleep();
  void post(Handler handler);
  /// Needs `mutex`.
  void wake();

  base::Fd epoll{base::check(::epoll_create1(EPOLL_CLOEXEC), "cannot make an event loop")};
  Event wake_up;
  std::atomic<bool> stopped = false;

  std::deque<std::pair<std::weak_ptr<Watch::State>, std::size_t>> fired;
  std::deque<Handler> due;
  bool has_taken_posted = true;
  std::multimap<Clock::time_point, Handler> timers;

  std::mutex mutex;
  std::deque<Handler> posted;
  bool is_asleep = false;
};

Handler EventLoop::Context::next(bool may_sleep) {
  for (bool has_polled = false; !stopped;) {
    if (!fired.empty()) {
      const auto watch = fired.front().first.lock();
      const std::size_t event = fired.front().second;
      fired.pop_front();
      if (watch) {
        return std::exchange(watch->handlers[event], nullptr);
      }
    } else if (!std::exchange(has_taken_posted, true)) {
      take_posted();
    } else if (!due.empty()) {
      Handler handler = std::move(due.front());
      due.pop_front();
      return handler;
    } else if (may_sleep || !std::exchange(has_polled, true)) {
      poll(may_sleep);
    } else {
      break;
    }
  }
  return nullptr;
}

void EventLoop::Context::take_posted() {
  {
    const std::scoped_lock lock(mutex);
    due.swap(posted);
  }
  while (!timers.empty() && timers.begin()->first <= Clock::now()) {
    due.push_back(std::move(timers.extract(timers.begin()).mapped()));
  }
}

int EventLoop::Context::milliseconds_to_sleep() {
  const std::scoped_lock lock(mutex);
  is_asleep = posted.empty() && !stopped;
  if (!is_asleep || timers.empty()) {
    return is_asleep ? -1 : 0;
  }
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(timers.begin()->first - Clock::now());
  return std::max(0, static_cast<int>(left.count()));
}

void EventLoop::Context::poll(bool may_sleep) {
  std::array<epoll_event, 32> events;
  const int limit = may_sleep ? milliseconds_to_sleep() : 0;
  const int count = ::epoll_wait(epoll.get(), events.data(), events.size(), limit);
  if (count < 0 && errno != EINTR) {
    base::fail_errno("cannot wait for events");
  }
  for (int i = 0; i < count; ++i) {
    if (auto* watch = static_cast<Watch::State*>(events[i].data.ptr)) {
      watch->take(events[i].events);
    }
  }
  has_taken_posted = false;
  const std::scoped_lock lock(mutex);
  is_asleep = false;
}

void EventLoop::Context::post(Handler handler) {
  const std::scoped_lock lock(mutex);
  posted.push_back(std::move(handler));
  wake();
}

void EventLoop::Context::wake() {
  if (std::exchange(is_asleep, false)) {
    wake_up.signal();
  }
}

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {
  epoll_event event{.events = kEpollEvents[Watch::kSignalled]};
  base::check(
      ::epoll_ctl(context_->epoll.get(), EPOLL_CTL_ADD, context_->wake_up.fd().get(), &event),
      "cannot make an event loop");
}

// Handlers that never ran may own a Watch, which needs the epoll set until it is gone.
EventLoop::~EventLoop() {
  context_->posted.clear();
  context_->due.clear();
  context_->timers.clear();
}

void EventLoop::run() {
  while (Handler handler = context_->next(true)) {
    handler();
  }
  context_->stopped = false;
}

void EventLoop::stop() {
  const std::scoped_lock lock(context_->mutex);
  context_->stopped = true;
  context_->wake();
}

bool EventLoop::run_one_if_ready() {
  Handler handler = context_->next(false);
  if (!handler) {
    return false;
  }
  handler();
  return true;
}

void EventLoop::post(Handler handler) { context_->post(std::move(handler)); }

void EventLoop::post_after(std::chrono::milliseconds delay, Handler handler) {
  context_->timers.emplace(Context::Clock::now() + delay, std::move(handler));
}

struct Task::State {
  Handler work;
  std::atomic<bool> scheduled = false;
};

Task::Task(EventLoop& loop, Handler work) : loop_(loop), state_(std::make_shared<State>()) {
  state_->work = std::move(work);
}

void Task::schedule() {
  if (state_->scheduled.exchange(true)) {
    return;
  }
  loop_.post([weak = std::weak_ptr(state_)] {
    if (const auto state = weak.lock()) {
      state->scheduled = false;
      state->work();
    }
  });
}

Handler Task::handler() const {
  return [weak = std::weak_ptr(state_)] {
    if (const auto state = weak.lock()) {
      state->work();
    }
  };
}

int Watch::State::ask_epoll_for(std::uint32_t events) {
  // A hang-up is reported whatever was asked for. With EPOLLONESHOT, that happens once at most.
  epoll_event event{.events = events != 0 ? events : EPOLLONESHOT, .data = {.ptr = this}};
  const int result =
      ::epoll_ctl(context.epoll.get(), is_in_set ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event);
  if (result == 0) {
    is_in_set = true;
    asked_for = events;
  }
  return result;
}

void Watch::State::take(std::uint32_t events) {
  const bool has_failed = (events & (EPOLLERR | EPOLLHUP)) != 0;
  std::uint32_t awaited = 0;
  for (std::size_t event = 0; event < handlers.size(); ++event) {
    if (handlers[event]) {
      awaited |= kEpollEvents[event];
      if (has_failed || (events & kEpollEvents[event]) != 0) {
        context.fired.emplace_back(weak_from_this(), event);
      }
    }
  }
  if (awaited != asked_for && (events & ~awaited) != 0) {
    ask_epoll_for(awaited);
  }
}

Watch::Watch(EventLoop& loop, int fd) : state_(std::make_shared<State>(*loop.context_, fd)) {}

Watch::~Watch() {
  if (state_->is_in_set) {
    ::epoll_ctl(state_->context.epoll.get(), EPOLL_CTL_DEL, state_->fd, nullptr);
  }
}

void Watch::when(Event event, Handler handler) {
  State& state = *state_;
  if (awaits(event)) {
    return;
  }
  // Joining the epoll set is put off until here, because many descriptors never have to wait.
  if (!state.is_in_set && event != kSignalled) {
    int on = 1;
    ::ioctl(state.fd, FIONBIO, &on);
  }
  const std::uint32_t events = state.asked_for | kEpollEvents[event];
  if (events != state.asked_for && state.ask_epoll_for(events) < 0) {
    // Epoll refuses a regular file, which is always ready.
    if (errno != EPERM) {
      base::fail_errno("cannot wait on a descriptor");
    }
    state.context.post([weak = std::weak_ptr(state_), event] {
      if (const auto alive = weak.lock()) {
        std::exchange(alive->handlers[event], nullptr)();
      }
    });
  }
  state.handlers[event] = std::move(handler);
}

bool Watch::awaits(Event event) const { return static_cast<bool>(state_->handlers[event]); }

}  // namespace mayfly::devices
