#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "agent/async/task_group.h"
#include "agent/async/worker.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

constexpr std::size_t kLargeJob = kMaxBytesOnLoop + 1;

// The first job ends only once both of the others have run.
TEST(OffLoop, ALargeJobHoldsUpNeitherASmallOneNorAnotherTenants) {
  std::promise<void> small;
  std::promise<void> others;
  bool were_heard = false;
  const auto wait = [&] {
    const auto is_kept = [](std::promise<void>& promise) {
      return promise.get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready;
    };
    were_heard = is_kept(small) && is_kept(others);
  };
  run_loop(both(run_off_loop("acme", kLargeJob, wait),
                both(run_off_loop("acme", 1, [&] { small.set_value(); }),
                     run_off_loop("other", kLargeJob, [&] { others.set_value(); }))));
  EXPECT_TRUE(were_heard);
}

TEST(OffLoop, ThrowsWhatTheJobThrows) {
  const auto job = [] { base::fail(base::ErrorKind::kTooLarge, "too much"); };
  EXPECT_THAT([&] { run_loop(run_off_loop("acme", kLargeJob, job)); },
              tests::fails_with(base::ErrorKind::kTooLarge, "too much"));
}

TEST(OffLoop, AnyNumberOfBlockingJobsShareAFewThreads) {
  constexpr int kJobs = 500;
  std::mutex mutex;
  std::multiset<std::thread::id> threads;
  const auto job = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::scoped_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
  };
  TaskGroup group;
  for (int count = 0; count < kJobs; ++count) {
    group.start(run_blocking(job));
  }
  run_loop(group.until_empty());
  EXPECT_EQ(threads.size(), kJobs);
  EXPECT_LE(std::set(threads.begin(), threads.end()).size(), 32U);
}

TEST(OffLoop, AWorkerFinishesItsJobsInOrderBeforeItEnds) {
  std::string order;
  {
    Worker worker;
    for (const char letter : std::string("abc")) {
      worker.post([&order, letter] { order += letter; });
    }
  }
  EXPECT_EQ(order, "abc");
}

}  // namespace
}  // namespace mayfly::agent
