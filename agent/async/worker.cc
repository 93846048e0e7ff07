#include "agent/async/worker.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace mayfly::agent {
namespace {

Task<> hand_over(asio::thread_pool& pool, const std::function<void()>& job) {
  std::exception_ptr failure;
  Deadline finished;
  asio::post(pool, [&] {
    try {
      job();
    } catch (...) {
      failure = std::current_exception();
    }
    asio::post(loop(), [&] { finished.set({}); });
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
  co_await uninterrupted(hand_over(thread_->pool, job));
}

}  // namespace mayfly::agent
