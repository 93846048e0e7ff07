#include "agent/async/io_threads.h"

#include <array>
#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "base/scope_exit.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

Task<> note_thread(std::thread::id& id) {
  id = std::this_thread::get_id();
  co_return;
}

Task<> call_as_task(std::function<void()> job) {
  job();
  co_return;
}

Task<> look_after_catching_up(std::future<void> began, const std::atomic<bool>& flag, bool& seen) {
  while (began.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    co_await sleep_for(std::chrono::milliseconds(1));
  }
  co_await until_io_threads_catch_up();
  seen = flag;
}

TEST(IoThreads, RunNoMoreThreadsThanAskedAndNoneOnAHostWithOneCpu) {
  for (const unsigned count : {0U, 2U}) {
    const IoThreads threads(count);
    std::array<std::thread::id, 4> ids;
    const auto note = [&](std::size_t i) {
      return on_io_thread([&ids, i] { return note_thread(ids.at(i)); });
    };
    run_loop(both(both(note(0), note(1)), both(note(2), note(3))));
    const std::set different(ids.begin(), ids.end());
    EXPECT_EQ(different.size(), std::max(count, 1U));
    EXPECT_EQ(different.contains(std::this_thread::get_id()), count == 0);
  }
}

TEST(IoThreads, CanBeWaitedForInTheMiddleOfATurn) {
  const IoThreads threads(1);
  std::atomic<bool> has_finished = false;
  bool was_finished = false;
  std::promise<void> began;
  const auto work = [&] {
    began.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    has_finished = true;
  };
  run_loop(both(on_io_thread([&] { return call_as_task(work); }),
                look_after_catching_up(began.get_future(), has_finished, was_finished)));
  EXPECT_TRUE(was_finished);
}

TEST(IoThreads, LetATaskComeBackToTheMainLoop) {
  const IoThreads threads(1);
  std::thread::id awaited;
  std::thread::id told;
  const auto tell = [&] { tell_main_loop([&] { told = std::this_thread::get_id(); }); };
  run_loop(on_io_thread([&] { return on_main_loop([&] { return note_thread(awaited); }); }));
  run_loop(on_io_thread([&] { return call_as_task(tell); }));
  EXPECT_EQ(awaited, std::this_thread::get_id());
  EXPECT_EQ(told, std::this_thread::get_id());
}

TEST(IoThreads, LeaveTheMainLoopFreeWhileTheyAreBusy) {
  const IoThreads threads(1);
  std::promise<void> turned;
  std::future_status status = std::future_status::timeout;
  const auto block = [&] { status = turned.get_future().wait_for(std::chrono::minutes(1)); };
  run_loop(both(on_io_thread([&] { return call_as_task(block); }),
                call_as_task([&] { turned.set_value(); })));
  EXPECT_EQ(status, std::future_status::ready);
}

TEST(IoThreads, ThrowWhatTheTaskThrows) {
  const IoThreads threads(1);
  const auto fail = [] { base::fail(base::ErrorKind::kTooLarge, "too much"); };
  EXPECT_THAT([&] { run_loop(on_io_thread([&] { return call_as_task(fail); })); },
              tests::fails_with(base::ErrorKind::kTooLarge, "too much"));
}

Task<> wait_for_ever(Deadline& begun, int& running) {
  ++running;
  const base::ScopeExit count_out([&] { --running; });
  begun.set({});
  co_await until_cancelled();
}

TEST(IoThreads, PassOnACancellationBothWaysAndWaitForIt) {
  const IoThreads threads(1);
  for (int round = 0; round < 200; ++round) {
    Deadline begun;
    int running = 0;
    // Every other round is cancelled while the task is still on its way.
    if (round % 2 == 0) {
      begun.set({});
    }
    const auto come_back = [&] {
      return on_main_loop([&] { return wait_for_ever(begun, running); });
    };
    run_loop(first_of(on_io_thread(come_back), begun.passed()));
    ASSERT_EQ(running, 0);
  }
}

}  // namespace
}  // namespace mayfly::agent
