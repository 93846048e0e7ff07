#include "agent/async/task_group.h"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>

#include "agent/async/log.h"

namespace mayfly::agent {

void TaskGroup::start(Task<> task) {
  if (closing_) {
    return;
  }
  const auto entry = running_.emplace(running_.end());
  const auto on_end = [this, entry](const std::exception_ptr& failure) {
    try {
      if (failure && !closing_) {
        std::rethrow_exception(failure);
      }
    } catch (const std::exception& error) {
      log_warning(error.what());
    }
    // The task's frame outlives this call, and still refers to its cancellation signal.
    asio::post(loop(), [this, entry] {
      running_.erase(entry);
      changed_.notify();
    });
  };
  asio::co_spawn(loop(), std::move(task), asio::bind_cancellation_slot(entry->slot(), on_end));
  changed_.notify();
}

Task<> TaskGroup::until_empty() {
  while (!running_.empty()) {
    co_await changed_.wait();
  }
}

Task<> TaskGroup::during(Task<> owner) {
  std::exception_ptr failure;
  try {
    co_await std::move(owner);
  } catch (...) {
    failure = std::current_exception();
  }

  // The wait below has to happen even if the owner was cancelled.
  co_await asio::this_coro::throw_if_cancelled(false);
  closing_ = true;
  for (asio::cancellation_signal& task : running_) {
    task.emit(asio::cancellation_type::terminal);
  }
  co_await until_empty();
  co_await asio::this_coro::throw_if_cancelled(true);

  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace mayfly::agent
