#include "devices/event_loop.h"

#include <array>
#include <atomic>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/error.h"

namespace mayfly::devices {

namespace asio = boost::asio;

struct EventLoop::Context {
  asio::io_context io{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{io.get_executor()};
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {
  // Asio makes its epoll set when it first sees a descriptor, by when seccomp might forbid that.
  const asio::posix::stream_descriptor first(context_->io);
}

EventLoop::~EventLoop() = default;

void EventLoop::run() {
  context_->io.run();
  context_->io.restart();
}

void EventLoop::stop() { context_->io.stop(); }

bool EventLoop::run_one_if_ready() { return context_->io.poll_one() > 0; }

void EventLoop::post(Handler handler) { asio::post(context_->io, std::move(handler)); }

void EventLoop::post_after(std::chrono::milliseconds delay, Handler handler) {
  const auto timer = std::make_shared<asio::steady_timer>(context_->io, delay);
  timer->async_wait(
      [timer, work = std::move(handler)](const boost::system::error_code&) mutable { work(); });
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

struct Watch::State {
  asio::posix::stream_descriptor descriptor;
  int fd;
  std::array<Handler, 3> handlers;
};

Watch::Watch(EventLoop& loop, int fd)
    : state_(std::make_shared<State>(
          State{.descriptor = asio::posix::stream_descriptor(loop.context_->io), .fd = fd})) {}

Watch::~Watch() { state_->descriptor.release(); }

void Watch::when(Event event, Handler handler) {
  using Descriptor = asio::posix::stream_descriptor;
  static constexpr std::array kWaits = {Descriptor::wait_read, Descriptor::wait_write,
                                        Descriptor::wait_error};
  if (awaits(event)) {
    return;
  }
  // Joining the epoll set is put off until here, because many descriptors never have to wait.
  boost::system::error_code error;
  if (!state_->descriptor.is_open()) {
    state_->descriptor.assign(state_->fd, error);
  }
  if (error) {
    base::fail(base::ErrorKind::kSystem, "cannot wait on a descriptor: {}",
               base::describe_errno(error.value()));
  }
  state_->handlers[event] = std::move(handler);
  state_->descriptor.async_wait(
      kWaits[event], [weak = std::weak_ptr(state_), event](const boost::system::error_code&) {
        if (const auto state = weak.lock()) {
          std::exchange(state->handlers[event], nullptr)();
        }
      });
}

bool Watch::awaits(Event event) const { return static_cast<bool>(state_->handlers[event]); }

}  // namespace mayfly::devices
