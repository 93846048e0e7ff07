#include "agent/async/off_loop.h"

#include <map>

#include "agent/async/worker.h"
#include "base/scope_exit.h"

namespace mayfly::agent {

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
