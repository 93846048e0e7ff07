#include "agent/async/io_threads.h"

#include <sched.h>

#include <algorithm>
#include <list>
#include <thread>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

thread_local asio::io_context* own_loop = nullptr;

struct IoThread {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{context.get_executor()};
  std::size_t tasks = 0;
  std::jthread thread{[this] {
    own_loop = &context;
    context.run();
  }};
};

/// Only the main loop changes these.
std::list<IoThread> io_threads;
unsigned most_io_threads = 0;
asio::io_context* main_loop = nullptr;

/// A task on another loop. The caller reads `failure` only once it has been told of the end.
struct RemoteTask {
  asio::cancellation_signal cancellation;
  bool has_ended = false;
  std::exception_ptr failure;
};

Task<> make_and_run(const std::function<Task<>()>& make) { co_await make(); }

Task<> do_nothing() { co_return; }

Task<> run_on_loop(asio::io_context& there, const std::function<Task<>()>& make) {
  asio::io_context& here = loop();
  const auto task = std::make_shared<RemoteTask>();
  Deadline ended;
  const auto on_end = [&here, &there, &ended, task](const std::exception_ptr& failure) {
    task->has_ended = true;
    task->failure = failure;
    // The task's frame outlives this call, and may still refer to the caller's variables.
    asio::post(there, [&here, &ended, task] { asio::post(here, [&ended] { ended.set({}); }); });
  };
  asio::post(there, [&there, &make, task, on_end] {
    asio::co_spawn(there, make_and_run(make),
                   asio::bind_cancellation_slot(task->cancellation.slot(), on_end));
  });

  std::exception_ptr cancelled;
  try {
    co_await ended.passed();
  } catch (...) {
    cancelled = std::current_exception();
  }
  if (cancelled) {
    asio::post(there, [task] {
      if (!task->has_ended) {
        task->cancellation.emit(asio::cancellation_type::terminal);
      }
    });
    co_await asio::this_coro::throw_if_cancelled(false);
    co_await ended.passed();
    co_await asio::this_coro::throw_if_cancelled(true);
    std::rethrow_exception(cancelled);
  }
  if (task->failure) {
    std::rethrow_exception(task->failure);
  }
}

}  // namespace

IoThreads::IoThreads(unsigned count) {
  main_loop = &loop();
  most_io_threads = count;
}

IoThreads::~IoThreads() {
  for (IoThread& each : io_threads) {
    each.keep_running.reset();
  }
  io_threads.clear();
  most_io_threads = 0;
}

unsigned IoThreads::default_count() {
  cpu_set_t cpus{};
  // It fails only on a host with more CPUs than the set can hold.
  if (::sched_getaffinity(0, sizeof(cpus), &cpus) < 0) {
    return kMaxThreads;
  }
  return std::min<unsigned>(CPU_COUNT(&cpus) / 2, kMaxThreads);
}

Task<> on_io_thread(std::function<Task<>()> make) {
  if (most_io_threads == 0) {
    co_return co_await make();
  }
  auto chosen = std::ranges::min_element(io_threads, {}, &IoThread::tasks);
  if (io_threads.size() < most_io_threads && (io_threads.empty() || chosen->tasks > 0)) {
    chosen = io_threads.emplace(io_threads.end());
  }
  ++chosen->tasks;
  const base::ScopeExit count_out([chosen] { --chosen->tasks; });
  co_await run_on_loop(chosen->context, make);
}

Task<> on_main_loop(std::function<Task<>()> make) {
  if (own_loop == nullptr) {
    co_return co_await make();
  }
  co_await run_on_loop(*main_loop, make);
}

void tell_main_loop(std::function<void()> job) {
  if (own_loop == nullptr) {
    job();
  } else {
    asio::post(*main_loop, std::move(job));
  }
}

/// A task takes several turns of a loop to start and end, and the handler of a read takes one.
Task<> until_io_threads_catch_up() {
  const std::function<Task<>()> nothing = do_nothing;
  for (IoThread& each : io_threads) {
    if (each.tasks > 0) {
      co_await run_on_loop(each.context, nothing);
    }
  }
}

asio::io_context* loop_of_io_thread() { return own_loop; }

}  // namespace mayfly::agent
