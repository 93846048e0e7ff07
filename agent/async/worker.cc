#include "agent/async/worker.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include <boost/asio/post.hpp>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

std::atomic<int> unfinished = 0;

Task<> run_on(Worker& worker, const std::function<void()>& job) {
  std::exception_ptr failure;
  Deadline finished;
  asio::io_context& caller = loop();
  worker.post([&] {
    try {
      job();
    } catch (...) {
      failure = std::current_exception();
    }
    asio::post(caller, [&] { finished.set({}); });
  });
  co_await finished.passed();
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace

/// Asio's thread_pool would start all of its threads at once.
struct Worker::Threads {
  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      ++idle;
      changed.wait(lock, [this] { return !jobs.empty() || is_ending; });
      --idle;
      if (jobs.empty()) {
        return;
      }
      std::move_only_function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job();
      // Dropping what the job holds can block too, as the last close of a large file does.
      job = nullptr;
      --unfinished;
      lock.lock();
    }
  }

  std::size_t most = 1;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::move_only_function<void()>> jobs;
  std::vector<std::jthread> started;
  std::size_t idle = 0;
  bool is_ending = false;
};

Worker::Worker(std::size_t most_threads) : threads_(std::make_unique<Threads>(most_threads)) {
  // Destructors post to such a worker, and could not report that its thread failed to start.
  if (most_threads == 1) {
    post([] {});
  }
}

Worker::~Worker() { end_threads(); }

void Worker::post(std::move_only_function<void()> job) {
  Threads& threads = *threads_;
  std::unique_lock lock(threads.mutex);
  if (threads.jobs.size() >= threads.idle && threads.started.size() < threads.most) {
    try {
      threads.started.emplace_back(&Threads::serve, &threads);
    } catch (const std::system_error& error) {
      if (threads.started.empty()) {
        base::fail(base::ErrorKind::kSystem, "cannot start a thread: {}", error.what());
      }
    }
  }
  threads.jobs.push_back(std::move(job));
  ++unfinished;
  lock.unlock();
  threads.changed.notify_one();
}

Task<> Worker::run(std::function<void()> job) { co_await uninterrupted(run_on(*this, job)); }

void Worker::end_threads() {
  Threads& threads = *threads_;
  std::unique_lock lock(threads.mutex);
  threads.is_ending = true;
  while (!threads.started.empty()) {
    std::vector<std::jthread> ending = std::exchange(threads.started, {});
    lock.unlock();
    threads.changed.notify_all();
    ending.clear();
    lock.lock();
  }
  threads.is_ending = false;
}

Worker& shared_worker() {
  static Worker worker(32);
  return worker;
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
