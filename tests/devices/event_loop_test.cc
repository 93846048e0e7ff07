#include "devices/event_loop.h"

#include <gtest/gtest.h>

#include "base/file.h"
#include "devices/event.h"
#include "tests/devices/driver.h"

namespace mayfly::devices {
namespace {

TEST(EventLoop, RunsNothingForAWatchOrTaskThatIsGone) {
  EventLoop loop;
  const Event event;
  int runs = 0;
  event.signal();
  {
    Watch watch(loop, event.fd().get());
    Task task(loop, [&] { ++runs; });
    watch.when(Watch::kReadable, [&] { ++runs; });
    task.schedule();
    loop.post(task.handler());
  }
  tests::settle(loop);
  EXPECT_EQ(runs, 0);
}

TEST(EventLoop, RunsAHandlerOnceForEachWaitWhileItsEventHolds) {
  EventLoop loop;
  auto [near, far] = base::make_socket_pair();
  base::write_all(far.get(), "x", "the socket");
  Watch watch(loop, near.get());
  std::string seen;
  watch.when(Watch::kHungUp, [&] { seen += 'h'; });
  for (int i = 0; i < 2; ++i) {
    watch.when(Watch::kReadable, [&] { seen += 'r'; });
    tests::settle(loop);
    watch.when(Watch::kWritable, [&] { seen += 'w'; });
    tests::settle(loop);
  }
  far = {};
  tests::settle(loop);
  watch.when(Watch::kReadable, [&] { seen += 'r'; });
  tests::settle(loop);
  EXPECT_EQ(seen, "rwrwhr");
}

TEST(EventLoop, MissesNoSignalOfAnEventThatIsNeverRead) {
  EventLoop loop;
  const Event event;
  Watch watch(loop, event.fd().get());
  int runs = 0;
  for (int round = 1; round <= 3; ++round) {
    event.signal();
    if (round == 3) {
      tests::settle(loop);
    }
    watch.when(Watch::kSignalled, [&] { ++runs; });
    tests::settle(loop);
    EXPECT_EQ(runs, round);
  }
  watch.when(Watch::kSignalled, [&] { ++runs; });
  tests::settle(loop);
  EXPECT_EQ(runs, 3);
}

TEST(EventLoop, TakesARegularFileToBeReady) {
  EventLoop loop;
  const base::Fd file = base::make_memory_file("input");
  Watch watch(loop, file.get());
  watch.when(Watch::kReadable, [&] { loop.stop(); });
  loop.run();
  EXPECT_FALSE(watch.awaits(Watch::kReadable));
}

TEST(EventLoop, ServesDescriptorsAndTimersBesideWorkThatNeverEnds) {
  EventLoop loop;
  const Event event;
  Watch watch(loop, event.fd().get());
  Task busy(loop, [&] { busy.schedule(); });
  busy.schedule();
  loop.post_after(std::chrono::milliseconds(2), [&] { event.signal(); });
  watch.when(Watch::kSignalled, [&] { loop.stop(); });
  loop.run();
  EXPECT_FALSE(watch.awaits(Watch::kSignalled));
}

}  // namespace
}  // namespace mayfly::devices
