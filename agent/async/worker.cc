#include "agent/async/worker.h"

#include <atomic>
#include <map>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

std::atomic<int> unfinished = 0;

Task<> run_on(asio::thread_pool& pool, const std::function<void()>& job) {
  std::exception_ptr failure;
  Deadline finished;
  ++unfinished;
  asio::post(pool, [&] {
    try {
      job();
    } catch (...) {
      failure = std::current_exception();
    }
    asio::post(loop(), [&] { finished.set({}); });
    --unfinished;
  });
  co_await finished.passed();
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace

struct Worker::Thread {
  asio::thread_pool pool{1};
};

Worker::Worker() : thread_(std::make_unique<Thread>()) {}

Worker::~Worker() = default;

void Worker::post(std::move_only_function<void()> job) {
  asio::post(thread_->pool, std::move(job));
}

Task<> Worker::run(std::function<void()> job) {
  co_await uninterrupted(run_on(thread_->pool, job));
}

int Worker::unfinished_jobs() { return unfinished; }

Task<> run_off_loop(std::string tenant, std::size_t bytes, std::function<void()> job) {
  if (bytes <= kMaxBytesOnLoop) {
    job();
    co_return;
  }
  struct Queue {
    Worker worker;
    std::size_t jobs = 0;
  };
  // Only the loop's thread uses it. A tenant has a thread while it has jobs.
  static std::map<std::string, Queue> queues;
  Queue& queue = queues[tenant];
  ++queue.jobs;
  const base::ScopeExit leave([&] {
    if (--queue.jobs == 0) {
      queues.erase(tenant);
    }
  });
  co_await queue.worker.run(std::move(job));
}

}  // namespace mayfly::agent
