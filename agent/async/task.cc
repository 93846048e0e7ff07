#include "agent/async/task.h"

#include <array>
#include <csignal>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "agent/async/io_threads.h"
#include "agent/async/worker.h"

namespace mayfly::agent {
namespace {

/// Asio's `||` will not do: it waits for the other task when the first one throws.
Task<> run_pair(Task<> one, Task<> other, asio::cancellation_type after_success) {
  auto group = asio::experimental::make_parallel_group(
      asio::co_spawn(loop(), std::move(one), asio::deferred),
      asio::co_spawn(loop(), std::move(other), asio::deferred));
  const auto on_end = [after_success](const std::exception_ptr& error) {
    return error ? asio::cancellation_type::terminal : after_success;
  };
  const auto [order, error_of_one, error_of_other] =
      co_await group.async_wait(on_end, asio::use_awaitable);

  const std::array errors = {error_of_one, error_of_other};
  if (errors[order[0]]) {
    std::rethrow_exception(errors[order[0]]);
  }
  if (errors[order[1]] && after_success == asio::cancellation_type::none) {
    std::rethrow_exception(errors[order[1]]);
  }
}

Task<> set_when_done(Task<> task, bool& ended) {
  co_await std::move(task);
  ended = true;
}

/// A timer that is moved or notified reports itself cancelled, which is no failure.
Task<> wait_for(Timer& timer) {
  boost::system::error_code ignored;
  auto token = asio::redirect_error(asio::use_awaitable, ignored);
  co_await timer.async_wait(token);
}

}  // namespace

asio::io_context& loop() {
  static asio::io_context context(1);
  asio::io_context* const own = loop_of_io_thread();
  return own != nullptr ? *own : context;
}

void run_loop(Task<> task) {
  // A write to a closed Stream reports that in its result.
  std::signal(SIGPIPE, SIG_IGN);
  std::exception_ptr failure;
  asio::co_spawn(loop(), std::move(task),
                 [&](const std::exception_ptr& error) { failure = error; });
  loop().restart();
  loop().run();
  // Only a process with one thread can enter a user namespace.
  shared_worker().end_threads();
  if (failure) {
    std::rethrow_exception(failure);
  }
}

Task<> first_of(Task<> one, Task<> other) {
  return run_pair(std::move(one), std::move(other), asio::cancellation_type::terminal);
}

Task<> both(Task<> one, Task<> other) {
  return run_pair(std::move(one), std::move(other), asio::cancellation_type::none);
}

Task<bool> within(Clock::duration limit, Task<> task) {
  // The timer decides, because a task that is cancelled in its last wait may still end normally.
  bool too_late = false;
  co_await first_of(std::move(task), set_when_done(sleep_for(limit), too_late));
  co_return !too_late;
}

Task<> uninterrupted(Task<> task) {
  auto uncancellable = asio::bind_cancellation_slot(asio::cancellation_slot(), asio::use_awaitable);
  co_await asio::co_spawn(loop(), std::move(task), uncancellable);
}

Task<> sleep_for(Clock::duration duration) {
  Timer timer(loop(), duration);
  co_await timer.async_wait(asio::use_awaitable);
}

Task<> until_cancelled() { return sleep_for(Clock::duration::max()); }

Task<> Signal::wait() { return wait_for(timer_); }

void AsyncMutex::Unlock::operator()(AsyncMutex* mutex) const {
  mutex->locked_ = false;
  mutex->unlocked_.notify();
}

Task<AsyncMutex::Lock> AsyncMutex::lock() {
  while (locked_) {
    co_await unlocked_.wait();
  }
  locked_ = true;
  co_return Lock(this);
}

Task<> Deadline::passed() {
  while (Clock::now() < timer_.expiry()) {
    co_await wait_for(timer_);
  }
}

}  // namespace mayfly::agent
