#include "vmm/prefetcher.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "base/units.h"
#include "snapshot/working_set.h"

namespace mayfly::vmm {
namespace {

/// The wait before the first try, and after each that found the CPU busy. Calls that follow each
/// other closely take their VMs sooner than this.
constexpr std::chrono::milliseconds kPrefetchDelay{200};

/// A request waits for at most about this much to be mapped.
constexpr std::uint64_t kBatchBytes = 32 * base::kPageSize;

/// The kernel's own chores take the CPU for less than this at a time, and for a small share of it.
constexpr std::chrono::milliseconds kLongestChore{5};
constexpr int kRunTimePerChoreTime = 8;

std::chrono::nanoseconds cpu_time_of_thread() {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace

Prefetcher::Prefetcher(devices::EventLoop& loop, Machine& machine, base::Fd layer,
                       std::function<bool()> has_request)
    : loop_(loop),
      machine_(machine),
      layer_(std::move(layer)),
      has_request_(std::move(has_request)),
      task_(loop, [this] { work(); }) {
  loop_.post_after(kPrefetchDelay, task_.handler());
}

void Prefetcher::work() {
  if (layer_) {
    read_set();
  }
  if (pieces_.empty()) {
    return;
  }
  const bool was_running = !machine_.paused();
  if (was_running) {
    machine_.pause();
  }
  map_while_alone();
  if (was_running) {
    machine_.resume();
  }
  if (!pieces_.empty()) {
    loop_.post_after(kPrefetchDelay, task_.handler());
  }
}

void Prefetcher::read_set() {
  const snapshot::WorkingSet set =
      snapshot::read_working_set(layer_, snapshot::kIdleSet, machine_.memory_bytes());
  layer_ = {};
  // Reading a page maps its neighbours too, and a page that is mapped costs more to copy.
  for (const auto* runs : {&set.written, &set.read}) {
    for (const snapshot::Run& run : *runs) {
      for (std::uint64_t start = run.start; start < run.end(); start += kBatchBytes) {
        pieces_.push_back(
            {{start, std::min(kBatchBytes, run.end() - start)}, runs == &set.written});
      }
    }
  }
}

/// A lower priority would not do: it counts only within the VM's cgroup, and it would leave a
/// request waiting behind every other process.
void Prefetcher::map_while_alone() {
  auto time = std::chrono::steady_clock::now();
  auto cpu_time = cpu_time_of_thread();
  std::chrono::nanoseconds waited{};
  while (waited < kLongestChore && !pieces_.empty() && !has_request_()) {
    for (std::uint64_t bytes = 0; bytes < kBatchBytes && !pieces_.empty(); pieces_.pop_front()) {
      machine_.map_ahead(pieces_.front().run, pieces_.front().is_written);
      bytes += pieces_.front().run.size;
    }
    const auto passed = std::chrono::steady_clock::now() - time;
    const auto ran = cpu_time_of_thread() - cpu_time;
    time += passed;
    cpu_time += ran;
    waited = std::max(waited + (passed - ran) - ran / kRunTimePerChoreTime, {});
  }
}

}  // namespace mayfly::vmm
