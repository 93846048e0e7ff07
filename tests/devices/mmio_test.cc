// The transport, with the entropy device in it.
#include "devices/virtio/mmio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>

#include <thread>

#include "devices/virtio/entropy.h"
#include "tests/devices/driver.h"
#include "tests/support/errors.h"

namespace mayfly::devices::virtio {
namespace {

using tests::was_signalled;

struct Mmio : testing::Test {
  Mmio() {
    driver.plug<Entropy>();
    driver.start();
  }

  std::string restoring(std::string state, std::string_view from, std::string_view to) {
    driver.plug<Entropy>();
    return state.replace(state.find(from), from.size(), to);
  }

  EventLoop loop;
  tests::Driver driver{loop};
};

TEST_F(Mmio, IntroducesItself) {
  EXPECT_EQ(tests::text_of(driver.read(VIRTIO_MMIO_MAGIC_VALUE)), "virt");
  EXPECT_EQ(driver.read(VIRTIO_MMIO_VERSION), 2U);
  EXPECT_EQ(driver.read(VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_RNG);
  EXPECT_EQ(driver.read(VIRTIO_MMIO_SHM_LEN_LOW), ~0U);
  EXPECT_EQ(driver.queue_count(), 1U);
}

TEST_F(Mmio, GivesFreshEntropyUpToItsCap) {
  driver.submit(0, {}, {16, 16});
  driver.submit(0, {}, {32});
  driver.submit(0, {}, {base::kMiB});
  const std::string first = driver.await(0);
  EXPECT_EQ(first.size(), 32U);
  EXPECT_NE(first, driver.await(0));
  EXPECT_EQ(driver.await(0).size(), Entropy::kMaxBytesPerRequest);
  EXPECT_EQ(driver.counter("bytes"), 64 + Entropy::kMaxBytesPerRequest);
  EXPECT_EQ(driver.counter("interrupts"), 1U);
}

TEST_F(Mmio, ServesANotificationFromItsEventfdAndInterrupts) {
  tests::settle(loop);
  driver.ring(0).offer({}, {8});
  ::eventfd_write(driver.transport().notification().get(), 1);
  driver.await(0);
  EXPECT_TRUE(was_signalled(driver.interrupt()));
  EXPECT_EQ(driver.read(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
  driver.write(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
  EXPECT_EQ(driver.read(VIRTIO_MMIO_INTERRUPT_STATUS), 0U);
}

TEST_F(Mmio, RefusesALegacyDriverAndFeaturesThatItDidNotOffer) {
  driver.start(~feature(VIRTIO_F_VERSION_1));
  EXPECT_EQ(driver.read(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_FEATURES_OK, 0U);
  EXPECT_TRUE(driver.needs_reset());

  driver.write(VIRTIO_MMIO_STATUS, 0);
  driver.write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
  driver.write(VIRTIO_MMIO_DRIVER_FEATURES, 0x5);
  driver.write(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
  EXPECT_EQ(driver.read(VIRTIO_MMIO_STATUS), 0U);
}

TEST_F(Mmio, IgnoresAccessesOfTheWrongSizeOrPlace) {
  std::uint64_t wide = 1;
  driver.transport().read(VIRTIO_MMIO_MAGIC_VALUE, base::writable_bytes_of(wide));
  EXPECT_EQ(wide, 0U);
  driver.transport().write(VIRTIO_MMIO_STATUS, base::bytes_of(wide));
  EXPECT_NE(driver.read(VIRTIO_MMIO_STATUS), 0U);
  EXPECT_EQ(driver.read(1), 0U);
  EXPECT_EQ(driver.read(~std::uint64_t{0}), 0U);
}

TEST_F(Mmio, KeepsAnActiveQueueAsItIs) {
  driver.write(VIRTIO_MMIO_QUEUE_SEL, 0);
  driver.write(VIRTIO_MMIO_QUEUE_READY, 0);
  driver.write(VIRTIO_MMIO_QUEUE_NUM, 1);
  driver.write(VIRTIO_MMIO_QUEUE_USED_HIGH, 7);
  driver.write(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER);
  EXPECT_EQ(driver.read(VIRTIO_MMIO_QUEUE_READY), 1U);
  const std::string state = driver.save();
  driver.plug<Entropy>();
  driver.restore(state);
  driver.submit(0, {}, {8});
  EXPECT_EQ(driver.await(0).size(), 8U);
}

TEST_F(Mmio, NeedsAResetAfterABrokenChainAndThenWorksAgain) {
  driver.ring(0).offer_head(kMaxQueueSize);
  for (int i = 0; i < 3; ++i) {
    driver.notify(0);
    tests::settle(loop);
  }
  EXPECT_TRUE(driver.needs_reset());
  EXPECT_EQ(driver.read(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
  EXPECT_EQ(driver.counter("protocol_errors"), 1U);

  driver.start();
  driver.submit(0, {}, {8});
  EXPECT_EQ(driver.await(0).size(), 8U);
  EXPECT_FALSE(driver.needs_reset());
}

/// A device whose driver offers another chain for each one that is taken.
class Treadmill final : public Device {
 public:
  Treadmill(EventLoop& loop, tests::Driver& driver) : Device(loop, 1, 1), driver_(driver) {}

 private:
  void serve() override {
    while (auto chain = queue(0).pop()) {
      queue(0).complete(std::move(*chain));
      driver_.ring(0).offer_head(0);
    }
  }
  Counters counters() const override { return {}; }

  tests::Driver& driver_;
};

TEST_F(Mmio, LetsOthersRunWhileAQueueIsNeverEmpty) {
  driver.plug<Treadmill>(driver);
  driver.start();
  driver.submit(0, {"x"}, {});
  tests::run_until(loop, [&] { return driver.ring(0).used_count() > 0; });
  EXPECT_EQ(driver.ring(0).used_count(), kWorkBudget);

  tests::Driver neighbour(loop);
  neighbour.plug<Entropy>();
  neighbour.start();
  neighbour.submit(0, {}, {8});
  EXPECT_EQ(neighbour.await(0).size(), 8U);
  tests::run_until(loop, [&] { return driver.ring(0).used_count() >= 10 * kWorkBudget; });
}

TEST_F(Mmio, MarksEveryPageThatItWrites) {
  for (int round = 0; round < 2; ++round) {
    driver.submit(0, {}, {3000, 1000});
    const std::string before = driver.ram().get(0, 256 * base::kKiB);
    driver.ram().clear_written();
    tests::run_until(loop, [&] { return driver.ring(0).used_count() == round + 1; });
    const std::uint64_t written = driver.ram().written()[0];
    for (std::uint64_t page = 0; page < 64; ++page) {
      const std::uint64_t start = page * base::kPageSize;
      const bool changed =
          driver.ram().get(start, base::kPageSize) != before.substr(start, base::kPageSize);
      EXPECT_EQ((written >> page & 1) != 0, changed) << page;
    }
  }
}

TEST_F(Mmio, TouchesNothingWhilePaused) {
  driver.transport().pause();
  driver.ram().clear_written();
  driver.submit(0, {}, {8});
  tests::settle(loop);
  EXPECT_THAT(driver.ram().written(), testing::Each(0));
  EXPECT_FALSE(was_signalled(driver.interrupt()));
  driver.transport().resume();
  EXPECT_EQ(driver.await(0).size(), 8U);
}

TEST_F(Mmio, AfterARestoreRaisesItsPendingInterruptAndLooksAtItsQueues) {
  driver.submit(0, {}, {8});
  driver.await(0);
  driver.submit(0, {}, {9});
  const std::string state = driver.save();
  driver.plug<Entropy>();
  driver.restore(state);
  EXPECT_TRUE(was_signalled(driver.interrupt()));
  EXPECT_EQ(driver.save(), state);
  driver.transport().resume();
  EXPECT_EQ(driver.await(0).size(), 9U);
}

TEST_F(Mmio, RefusesAStateThatItCouldNotHaveSaved) {
  const std::string state = driver.save();
  const auto expect_refusal = [&](std::string_view from, std::string_view to, const char* field) {
    EXPECT_THAT([&] { driver.restore(restoring(state, from, to)); },
                tests::fails_with(base::ErrorKind::kInvalid, field));
  };
  expect_refusal(R"("type":4)", R"("type":2)", "another kind of device");
  expect_refusal(R"("driver_features":)", R"("driver_features":1)", "driver_features");
  expect_refusal(R"("queues":[)", R"("queues":[{},)", "number of queues");
  expect_refusal(R"("position":0)", R"("position":65536)", "queues[0].position");
}

TEST_F(Mmio, TreatsARestoredLayoutAsTheGuestsOwn) {
  driver.restore(restoring(driver.save(), R"("used":)", R"("used":99999)"));
  tests::settle(loop);
  EXPECT_TRUE(driver.needs_reset());
}

TEST_F(Mmio, TakesAccessesFromAVcpuThreadWhileTheLoopRuns) {
  int answered = 0;
  std::jthread vcpu([&] {
    for (; answered < 20; ++answered) {
      driver.write(VIRTIO_MMIO_STATUS, 0);
      driver.start(~tests::kEventIndex);
      driver.submit(0, {}, {8});
      while (driver.read(VIRTIO_MMIO_INTERRUPT_STATUS) != VIRTIO_MMIO_INT_VRING) {
        std::this_thread::yield();
      }
    }
    loop.stop();
  });
  loop.run();
  vcpu.join();
  EXPECT_EQ(driver.counter("bytes"), 8U * answered);
}

}  // namespace
}  // namespace mayfly::devices::virtio
