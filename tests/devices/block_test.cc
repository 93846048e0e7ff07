#include "devices/virtio/block.h"

#include <liburing.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_mmio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/file.h"
#include "tests/devices/driver.h"
#include "tests/support/errors.h"

namespace mayfly::devices::virtio {
namespace {

using snapshot::Disk;
using tests::pattern;

constexpr std::size_t kDiskSize = base::kMiB;
const std::string kOk(1, VIRTIO_BLK_S_OK);
const std::string kIoError(1, VIRTIO_BLK_S_IOERR);

std::string header(std::uint32_t type, std::uint64_t sector = 0) {
  return tests::text_of(virtio_blk_outhdr{.type = type, .sector = sector});
}

struct BlockTest : testing::TestWithParam<DiskIo::Engine> {
  BlockTest() { base::write_at(image, 0, base::bytes_in(content), "the image"); }

  Block& plug(Disk::Files files) {
    files.image = image.duplicate();
    return driver.plug<Block>(io, Disk(std::move(files), "drive 0"), "rootfs");
  }

  Block& start(Disk::Files files, std::uint64_t features = tests::kAllFeatures) {
    Block& block = plug(std::move(files));
    driver.start(features);
    return block;
  }

  Block& start_private() { return start({.private_layer = base::make_memory_file("private")}); }

  /// The data, and then the status.
  std::string read(std::uint64_t sector, std::uint32_t size) {
    driver.submit(0, {header(VIRTIO_BLK_T_IN, sector)}, {size, 1});
    return driver.await(0);
  }

  std::string write(std::uint64_t sector, const std::string& data) {
    driver.submit(0, {header(VIRTIO_BLK_T_OUT, sector), data}, {1});
    return driver.await(0);
  }

  std::string image_bytes() const {
    std::string bytes(kDiskSize, '\0');
    base::read_at(image, 0, std::as_writable_bytes(std::span(bytes)), "the image");
    return bytes;
  }

  std::string content = pattern(kDiskSize);
  base::Fd image = base::make_memory_file("image");
  EventLoop loop;
  DiskIo io{loop, GetParam()};
  tests::Driver driver{loop};
};

INSTANTIATE_TEST_SUITE_P(Engines, BlockTest,
                         testing::Values(DiskIo::Engine::kRing, DiskIo::Engine::kBlocking));

TEST_P(BlockTest, GivesItsSizeAndId) {
  start({});
  EXPECT_EQ(tests::object_from<std::uint64_t>(driver.config(8)), kDiskSize / 512);
  driver.submit(0, {header(VIRTIO_BLK_T_GET_ID)}, {20, 1});
  EXPECT_EQ(driver.await(0), "rootfs" + std::string(14, '\0') + kOk);
}

TEST_P(BlockTest, DoesNotCareWhereTheDriverCutsItsBuffers) {
  start({});
  const std::string request = header(VIRTIO_BLK_T_IN, 3);
  driver.submit(0, {request.substr(0, 5), request.substr(5)}, {1, 700, 324});
  EXPECT_EQ(driver.await(0), content.substr(3 * 512, 1024) + kOk);
}

TEST_P(BlockTest, WritesARawImageInPlaceAndFlushesIt) {
  for (const std::uint64_t features : {tests::kAllFeatures, ~feature(VIRTIO_BLK_F_FLUSH)}) {
    start({}, features);
    const std::string data = pattern(600 * base::kKiB, features);
    EXPECT_EQ(write(1, data), kOk);
    driver.submit(0, {header(VIRTIO_BLK_T_FLUSH)}, {1});
    EXPECT_EQ(driver.await(0), kOk);
    EXPECT_TRUE(image_bytes() == content.replace(512, data.size(), data));
    EXPECT_EQ(driver.counter("bytes_written"), data.size());
  }
}

TEST_P(BlockTest, KeepsConcurrentWritesToOnePageApartAndOutOfTheImage) {
  Block& block = start_private();
  std::string expected = content;
  for (std::uint64_t sector = 0; sector < 200; sector += 2) {
    const std::string data = pattern(512, sector + 2);
    driver.submit(0, {header(VIRTIO_BLK_T_OUT, sector), data}, {1}, true);
    expected.replace(sector * 512, 512, data);
  }
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(driver.await(0), kOk);
  }
  EXPECT_TRUE(read(0, kDiskSize) == expected + kOk);

  driver.transport().pause();
  block.disk().seal();
  block.disk().continue_in(base::make_memory_file("next"));
  driver.transport().resume();
  EXPECT_EQ(write(1, std::string(512, 'x')), kOk);
  EXPECT_TRUE(read(0, kDiskSize) == expected.replace(512, 512, 512, 'x') + kOk);
  EXPECT_TRUE(image_bytes() == content);
}

TEST_P(BlockTest, RefusesToWriteAReadOnlyDrive) {
  start({.read_only = true});
  driver.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, 0);
  EXPECT_NE(driver.read(VIRTIO_MMIO_DEVICE_FEATURES) & feature(VIRTIO_BLK_F_RO), 0U);
  EXPECT_EQ(write(0, std::string(512, 'x')), kIoError);
  EXPECT_TRUE(image_bytes() == content);
}

TEST_P(BlockTest, FailsRequestsThatLeaveTheDiskOrAreNotWholeSectors) {
  start({});
  const std::uint64_t end = kDiskSize / 512;
  EXPECT_EQ(write(end - 1, std::string(512, 'x')), kOk);
  EXPECT_EQ(write(end - 1, std::string(1024, 'x')), kIoError);
  EXPECT_EQ(write(end, std::string(512, 'x')), kIoError);
  EXPECT_EQ(write(std::uint64_t{1} << 55, std::string(512, 'x')), kIoError);
  EXPECT_EQ(write(0, std::string(511, 'x')), kIoError);
  driver.submit(0, {header(VIRTIO_BLK_T_DISCARD)}, {1});
  EXPECT_EQ(driver.await(0), std::string(1, VIRTIO_BLK_S_UNSUPP));
  EXPECT_EQ(driver.counter("failures"), 5U);
  EXPECT_EQ(base::file_size(image, "the image"), kDiskSize);
}

TEST_P(BlockTest, FailsARequestAboveItsCapOnSize) {
  ASSERT_EQ(::ftruncate(image.get(), base::kGiB), 0);
  start({});
  const std::vector<std::string> data(Block::kMaxRequestBytes / base::kMiB + 1, content);
  driver.submit(0, data, {1});
  // Written last, because this much data has gone all the way round the guest's RAM.
  const std::uint64_t place = driver.ram().allocate(16);
  driver.ram().put(place, header(VIRTIO_BLK_T_OUT));
  driver.ring(0).set_descriptor(0, {place, 16 + 512, tests::Descriptor::kNext, 1});
  EXPECT_EQ(driver.await(0), kIoError);
  EXPECT_EQ(driver.counter("bytes_written"), 0U);
}

TEST_P(BlockTest, FailsAReadOfAnImageThatHasShrunk) {
  start({});
  ASSERT_EQ(::ftruncate(image.get(), 700), 0);
  EXPECT_THAT(read(0, 1024), testing::EndsWith(kIoError));
  EXPECT_EQ(read(0, 512), content.substr(0, 512) + kOk);
}

TEST_P(BlockTest, KeepsTheOldDataWhenTheHostRefusesAWrite) {
  start({.private_layer = base::open_file("/dev/null", O_RDONLY)});
  EXPECT_EQ(write(0, std::string(512, 'x')), kIoError);
  EXPECT_EQ(read(0, 512), content.substr(0, 512) + kOk);
}

TEST_P(BlockTest, HoldsAWriteUntilTheHostsDiskHasRoomAndIsNotSavedMeanwhile) {
  Block& block = start({.private_layer = base::open_file("/dev/full", O_RDWR)});
  std::vector<bool> reports;
  block.on_disk_full([&](bool is_full) { reports.push_back(is_full); });
  driver.submit(0, {header(VIRTIO_BLK_T_OUT), std::string(512, 'x')}, {1});
  tests::run_until(loop, [&] { return reports.size() == 1; });
  EXPECT_EQ(read(1, 512), content.substr(512, 512) + kOk);

  EXPECT_THAT([&] { driver.save(); }, tests::fails_with(base::ErrorKind::kSystem, "no space left"));
  driver.transport().resume();
  tests::run_until(loop, [&] { return reports.size() == 2; });

  io.forget_files();
  ASSERT_GE(::dup2(base::make_memory_file("roomy").get(), block.disk().write_target()), 0);
  EXPECT_EQ(driver.await(0), kOk);
  EXPECT_EQ(read(0, 512), std::string(512, 'x') + kOk);
  EXPECT_THAT(reports, testing::ElementsAre(true, true, false));
  EXPECT_EQ(driver.counter("failures"), 0U);
  EXPECT_NO_THROW(driver.save());
}

TEST_P(BlockTest, DropsAHeldWriteAtAReset) {
  bool is_full = false;
  start({.private_layer = base::open_file("/dev/full", O_RDWR)}).on_disk_full([&](bool now) {
    is_full = now;
  });
  driver.submit(0, {header(VIRTIO_BLK_T_OUT), std::string(512, 'x')}, {1});
  tests::run_until(loop, [&] { return is_full; });
  driver.start();
  EXPECT_EQ(read(0, 512), content.substr(0, 512) + kOk);
  EXPECT_FALSE(is_full);
  EXPECT_NO_THROW(driver.save());
}

TEST_P(BlockTest, NeedsAResetAfterARequestWithNoHeaderOrNoStatus) {
  start({});
  driver.submit(0, {"short"}, {1});
  tests::run_until(loop, [&] { return driver.needs_reset(); });
  driver.start();
  driver.submit(0, {header(VIRTIO_BLK_T_IN)}, {});
  tests::run_until(loop, [&] { return driver.needs_reset(); });
  EXPECT_EQ(driver.counter("protocol_errors"), 2U);
}

TEST_P(BlockTest, ServesAHeadThatIsOfferedTwiceAsTwoRequests) {
  start({});
  driver.ring(0).offer_head(driver.ring(0).offer({header(VIRTIO_BLK_T_IN)}, {512, 1}));
  driver.notify(0);
  EXPECT_EQ(driver.await(0), content.substr(0, 512) + kOk);
  EXPECT_EQ(driver.await(0), content.substr(0, 512) + kOk);
}

TEST_P(BlockTest, FinishesWhatItBeganBeforeItPausesOrResets) {
  start({});
  constexpr unsigned kRequests = 200;
  const auto begin_reads = [&] {
    const std::uint64_t before = driver.counter("requests");
    for (unsigned i = 0; i < kRequests; ++i) {
      driver.submit(0, {header(VIRTIO_BLK_T_IN, i)}, {512, 1}, true);
    }
    tests::run_until(loop, [&] { return driver.counter("requests") > before; });
  };
  begin_reads();
  const std::string state = driver.save();
  EXPECT_EQ(driver.ring(0).used_count(), driver.counter("requests"));
  EXPECT_LT(driver.counter("requests"), kRequests);

  plug({});
  driver.restore(state);
  std::set<std::string> replies;
  for (unsigned i = 0; i < kRequests; ++i) {
    replies.insert(driver.await(0));
  }
  EXPECT_EQ(replies.size(), kRequests);

  begin_reads();
  driver.write(VIRTIO_MMIO_STATUS, 0);
  EXPECT_EQ(driver.counter("bytes_read"), 512 * driver.counter("requests"));
}

TEST_P(BlockTest, SharesItsEngineWithOtherDrives) {
  start({});
  base::Fd other_image = base::make_memory_file("other");
  base::write_at(other_image, 0, base::bytes_in(pattern(512, 9)), "the image");
  tests::Driver other(loop);
  other.plug<Block>(io, Disk({.image = std::move(other_image)}, "drive 1"), "");
  other.start();
  other.submit(0, {header(VIRTIO_BLK_T_IN)}, {512, 1});
  EXPECT_EQ(read(0, 512), content.substr(0, 512) + kOk);
  EXPECT_EQ(other.await(0), pattern(512, 9) + kOk);
}

TEST_P(BlockTest, RefusesToBeRestoredOntoADifferentDrive) {
  start({});
  const std::string state = driver.save();
  plug({.read_only = true});
  EXPECT_THAT([&] { driver.restore(state); },
              tests::fails_with(base::ErrorKind::kInvalid, "was given a read-only one"));
  ASSERT_EQ(::ftruncate(image.get(), 512), 0);
  plug({});
  EXPECT_THAT([&] { driver.restore(state); },
              tests::fails_with(base::ErrorKind::kInvalid, "its image has 512"));
}

TEST(DiskIo, UsesARestrictedRingWhereTheHostAllowsOne) {
  io_uring probe{};
  const bool allowed = io_uring_queue_init(1, &probe, IORING_SETUP_R_DISABLED) == 0;
  if (allowed) {
    io_uring_queue_exit(&probe);
  }
  EventLoop loop;
  const DiskIo io(loop);
  int restricted_rings = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (std::filesystem::read_symlink(entry) == "anon_inode:[io_uring]") {
      const int ring = std::stoi(entry.path().filename());
      const long result =
          ::syscall(SYS_io_uring_register, ring, IORING_REGISTER_PERSONALITY, nullptr, 0);
      restricted_rings += result < 0 && errno == EACCES ? 1 : 0;
    }
  }
  EXPECT_EQ(io.engine() == DiskIo::Engine::kRing, allowed);
  EXPECT_EQ(restricted_rings, allowed ? 1 : 0);
}

}  // namespace
}  // namespace mayfly::devices::virtio
