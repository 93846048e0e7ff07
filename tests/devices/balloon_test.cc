#include "devices/virtio/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>

#include <gmock/gmock.h>

#include "tests/devices/driver.h"

namespace mayfly::devices::virtio {
namespace {

using base::kMiB;
using testing::ElementsAre;
using testing::IsEmpty;

struct BalloonDevice : testing::Test {
  using Range = std::pair<std::uint64_t, std::size_t>;

  BalloonDevice() {
    plug();
    driver.start();
    tests::settle(loop);
  }

  void plug() {
    driver.plug<Balloon>([this](base::GuestAddress start, std::size_t size) {
      discarded.emplace_back(start.value, size);
    });
  }

  void report(const std::vector<Range>& ranges, std::uint16_t flags = tests::Descriptor::kWrite) {
    tests::Ring& ring = driver.ring(Balloon::kReportQueue);
    for (std::uint16_t next = 1; const auto& [start, size] : ranges) {
      const std::uint16_t more = next < ranges.size() ? tests::Descriptor::kNext : 0;
      ring.set_descriptor(next - 1, {start, static_cast<std::uint32_t>(size),
                                     static_cast<std::uint16_t>(flags | more), next});
      ++next;
    }
    ring.offer_head(0);
    driver.notify(Balloon::kReportQueue);
  }

  /// Reports more pieces than one wake-up deals with, and runs the loop until the first are done.
  std::vector<Range> begin_long_report() {
    std::vector<Range> ranges;
    for (std::uint64_t i = 0; i < 3 * Balloon::kPiecesPerWakeUp; ++i) {
      ranges.emplace_back(kMiB + 2 * i * base::kPageSize, base::kPageSize);
    }
    report(ranges);
    tests::run_until(loop, [&] { return !discarded.empty(); });
    return ranges;
  }

  std::uint16_t completed() { return driver.ring(Balloon::kReportQueue).used_count(); }

  EventLoop loop;
  tests::Driver driver{loop};
  std::vector<Range> discarded;
};

TEST_F(BalloonDevice, OffersOnlyReportingAndAsksForNoPages) {
  EXPECT_EQ(driver.read(VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_BALLOON);
  driver.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, 0);
  EXPECT_EQ(driver.read(VIRTIO_MMIO_DEVICE_FEATURES) & 0xff'ffff,
            feature(VIRTIO_BALLOON_F_REPORTING));
  EXPECT_EQ(driver.queue_count(), 3U);
  EXPECT_EQ(driver.config(16), std::string(16, '\0'));
}

TEST_F(BalloonDevice, DiscardsWhatIsReportedInPiecesAndDoesNotCountItAsWritten) {
  report({{kMiB, kMiB}, {3 * kMiB, 5 * kMiB}});
  driver.await(Balloon::kReportQueue);
  EXPECT_THAT(discarded,
              ElementsAre(Range(kMiB, kMiB), Range(3 * kMiB, kMiB), Range(4 * kMiB, 4 * kMiB)));
  EXPECT_EQ(driver.counter("reports"), 1U);
  EXPECT_EQ(driver.counter("bytes_reported"), 6 * kMiB);
  // The rings are among the first 64 pages.
  const std::vector<std::uint64_t> written = driver.ram().written();
  EXPECT_THAT(std::vector(written.begin() + 1, written.end()), testing::Each(0U));
}

TEST_F(BalloonDevice, SpreadsALongReportOverWakeUpsAndCompletesItLast) {
  const std::vector<Range> ranges = begin_long_report();
  EXPECT_LT(discarded.size(), ranges.size());
  EXPECT_EQ(completed(), 0);
  driver.await(Balloon::kReportQueue);
  EXPECT_EQ(discarded, ranges);
}

TEST_F(BalloonDevice, StartsAgainOnAReportThatASaveCutShort) {
  const std::vector<Range> ranges = begin_long_report();
  const std::string state = driver.save();
  discarded.clear();
  tests::settle(loop);
  EXPECT_THAT(discarded, IsEmpty());
  plug();
  driver.restore(state);
  driver.await(Balloon::kReportQueue);
  EXPECT_EQ(discarded, ranges);
  EXPECT_EQ(completed(), 1);
}

TEST_F(BalloonDevice, ForgetsAReportAtAReset) {
  begin_long_report();
  driver.start();
  discarded.clear();
  report({{2 * kMiB, kMiB}});
  driver.await(Balloon::kReportQueue);
  EXPECT_THAT(discarded, ElementsAre(Range(2 * kMiB, kMiB)));
}

TEST_F(BalloonDevice, LeavesAlonePagesThatItMayOnlyRead) {
  report({{kMiB, kMiB}}, 0);
  driver.await(Balloon::kReportQueue);
  EXPECT_THAT(discarded, IsEmpty());
}

TEST_F(BalloonDevice, DiscardsNothingOfAReportThatLeavesRam) {
  report({{kMiB, kMiB}, {tests::kRamSize - kMiB, 2 * kMiB}});
  tests::settle(loop);
  EXPECT_TRUE(driver.needs_reset());
  EXPECT_THAT(discarded, IsEmpty());
}

TEST_F(BalloonDevice, DiscardsNothingForADriverThatDeclinedReporting) {
  driver.start(~feature(VIRTIO_BALLOON_F_REPORTING));
  report({{kMiB, kMiB}});
  tests::settle(loop);
  EXPECT_THAT(discarded, IsEmpty());
}

TEST_F(BalloonDevice, AnswersInflateAndDeflateAndKeepsThePages) {
  for (const unsigned queue : {0, 1}) {
    driver.submit(queue, {tests::text_of(std::uint32_t{512})}, {});
    EXPECT_EQ(driver.await(queue), "");
  }
  EXPECT_THAT(discarded, IsEmpty());
}

}  // namespace
}  // namespace mayfly::devices::virtio
