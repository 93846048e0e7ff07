#include "agent/async/worker.h"

#include <atomic>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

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

}  // namespace mayfly::agent
