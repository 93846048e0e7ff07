#include "tests/agent/fake/fake_time.h"

#include <csignal>
#include <stdexcept>
#include <thread>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>

#include "agent/async/worker.h"

namespace mayfly::agent {
namespace {

struct StoppedClock : Clock::Source {
  Clock::time_point now() const override { return started_at + passed; }
  base::WallTime wall() const override {
    return started_on + std::chrono::floor<std::chrono::milliseconds>(passed);
  }

  /// Since it never sleeps, the loop asks again on each turn.
  Clock::duration real_wait(Clock::duration left) override {
    until_next_timer = left;
    return {};
  }

  const Clock::time_point started_at = Clock::now();
  const base::WallTime started_on = Clock::wall();
  Clock::duration passed{};
  std::optional<Clock::duration> until_next_timer;
  /// With this, the loop always has a next timer to ask about.
  Timer never{loop(), Clock::time_point::max()};
};

std::optional<StoppedClock> stopped_clock;
int fake_time_users = 0;

/// Only when the loop is idle. Returns false if the time is `limit` already.
bool skip_to_next_timer(Clock::time_point limit) {
  const Clock::duration left = limit - Clock::now();
  stopped_clock->passed += std::min(left, stopped_clock->until_next_timer.value());
  return left.count() > 0;
}

}  // namespace

FakeTime::FakeTime() {
  if (fake_time_users++ == 0) {
    std::signal(SIGPIPE, SIG_IGN);
    Clock::set_source(&stopped_clock.emplace());
    stopped_clock->never.async_wait([](boost::system::error_code) {});
  }
}

FakeTime::~FakeTime() {
  if (--fake_time_users == 0) {
    Clock::set_source(nullptr);
    stopped_clock.reset();
    loop().poll();
  }
}

bool step() {
  std::optional<Clock::duration>& until_next_timer = stopped_clock.value().until_next_timer;
  loop().restart();
  while (true) {
    // A job posts its result before it counts as finished, so this has to be read first.
    const bool is_working = Worker::unfinished_jobs() > 0;
    until_next_timer.reset();
    if (loop().poll_one() > 0) {
      return true;
    }
    if (is_working) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    } else if (until_next_timer > Clock::duration()) {
      return false;
    }
  }
}

void settle() {
  while (step()) {
  }
}

void advance(Clock::duration duration) {
  const Clock::time_point end = Clock::now() + duration;
  do {
    settle();
  } while (skip_to_next_timer(end));
}

void run_until(const std::function<bool()>& condition) {
  const Clock::time_point limit = Clock::now() + std::chrono::hours(1);
  while (!condition()) {
    if (!step() && !skip_to_next_timer(limit)) {
      throw std::logic_error("the test has waited for an hour of fake time");
    }
  }
}

struct StartedTask::State {
  asio::cancellation_signal cancellation;
  std::exception_ptr failure;
  bool is_done = false;
  Signal ended;
};

StartedTask::StartedTask(Task<> task) : state_(std::make_shared<State>()) {
  const auto on_end = [state = state_](const std::exception_ptr& failure) {
    state->failure = failure;
    // The task's frame outlives this call, and still refers to its cancellation signal.
    asio::post(loop(), [state] {
      state->is_done = true;
      state->ended.notify();
    });
  };
  asio::co_spawn(loop(), std::move(task),
                 asio::bind_cancellation_slot(state_->cancellation.slot(), on_end));
}

bool StartedTask::is_done() const { return state_->is_done; }

Task<> StartedTask::until_done() const {
  while (!is_done()) {
    co_await state_->ended.wait();
  }
}

void StartedTask::cancel() const {
  if (!is_done()) {
    state_->cancellation.emit(asio::cancellation_type::terminal);
  }
}

void StartedTask::get() const {
  run_until([this] { return is_done(); });
  if (state_->failure) {
    std::rethrow_exception(state_->failure);
  }
}

}  // namespace mayfly::agent
