#include "devices/virtio/net.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/devices/driver.h"
#include "tests/support/errors.h"

namespace mayfly::devices::virtio {
namespace {

using tests::pattern;
using tests::text_of;

constexpr unsigned kRx = 0;
constexpr unsigned kTx = 1;
constexpr MacAddress kMac = {0x06, 0, 0xac, 0x10, 0, 2};

/// While there is one, every descriptor answers a tap's ioctls.
struct TapSettings {
  short flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  int header_size = 0;
  std::optional<std::uintptr_t> offloads;
};
std::optional<TapSettings> tap_settings;

// NOLINTNEXTLINE(readability-identifier-naming): the linker chooses this name.
extern "C" int __wrap_ioctl(int fd, unsigned long request, void* argument) {
  if (tap_settings && request == TUNGETIFF) {
    static_cast<ifreq*>(argument)->ifr_flags = tap_settings->flags;
  } else if (tap_settings && request == TUNSETVNETHDRSZ) {
    tap_settings->header_size = *static_cast<int*>(argument);
  } else if (tap_settings && request == TUNSETOFFLOAD) {
    tap_settings->offloads = reinterpret_cast<std::uintptr_t>(argument);
  } else {
    return static_cast<int>(::syscall(SYS_ioctl, fd, request, argument));
  }
  return 0;
}

std::string frame(const std::string& payload, NetHeader header = {}) {
  return text_of(header) + payload;
}

struct NetTest : testing::Test {
  void TearDown() override { tap_settings.reset(); }

  base::Fd new_tap() {
    auto ends = base::make_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK);
    wire = std::move(ends.first);
    return std::move(ends.second);
  }

  Net& start(std::uint64_t features = tests::kAllFeatures, std::uint16_t size = kMaxQueueSize) {
    Net& net = driver.plug<Net>(new_tap(), kMac);
    driver.start(features, size);
    return net;
  }

  void send(const std::string& bytes) const {
    ASSERT_EQ(::write(wire.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }

  std::string receive() {
    std::string bytes(128 * base::kKiB, '\0');
    ssize_t size = 0;
    tests::run_until(loop,
                     [&] { return (size = ::read(wire.get(), &bytes[0], bytes.size())) > 0; });
    return bytes.substr(0, size);
  }

  base::Fd wire;
  EventLoop loop;
  tests::Driver driver{loop};
};

TEST_F(NetTest, TransmitsALargeFrameWithItsOffloadHeader) {
  start();
  const NetHeader header{.flags = 1, .segmentation = NetHeader::kTcp4, .segment_size = 1448};
  driver.submit(kTx, {text_of(header), pattern(54), pattern(65'000)}, {});
  EXPECT_TRUE(receive() == frame(pattern(54) + pattern(65'000), header));
  EXPECT_EQ(driver.await(kTx), "");
  EXPECT_EQ(driver.counter("tx_bytes"), 65'054U);
}

TEST_F(NetTest, DropsWhatIsTooShortOrTooLongToBeAFrame) {
  start();
  driver.submit(kTx, {"runt"}, {});
  driver.submit(kTx, {frame(pattern(100'000))}, {});
  driver.submit(kTx, {frame("good")}, {});
  EXPECT_EQ(receive(), frame("good"));
  EXPECT_EQ(driver.counter("tx_dropped"), 2U);
}

TEST_F(NetTest, WaitsForAFullTapAndLosesNothing) {
  start();
  for (unsigned i = 0; i < 40; ++i) {
    driver.submit(kTx, {frame(pattern(30'000, i))}, {});
  }
  tests::settle(loop);
  EXPECT_LT(driver.ring(kTx).used_count(), 40);
  for (unsigned i = 0; i < 40; ++i) {
    EXPECT_TRUE(receive() == frame(pattern(30'000, i))) << i;
  }
}

TEST_F(NetTest, HoldsAFrameUntilThereAreBuffersForAllOfIt) {
  start();
  send(frame(pattern(2500)));
  for (int i = 0; i < 3; ++i) {
    tests::settle(loop);
    EXPECT_EQ(driver.ring(kRx).used_count(), 0);
    driver.submit(kRx, {}, {1000});
  }
  std::string received;
  for (int i = 0; i < 3; ++i) {
    received += driver.await(kRx);
  }
  EXPECT_EQ(received, frame(pattern(2500), {.buffer_count = 3}));
}

TEST_F(NetTest, DeliversARunOfLargeFramesWhereverTheBuffersAreCut) {
  for (const unsigned buffer_size : {1536U, 4096U, 100'000U}) {
    start(~feature(kNetGuestTso6));
    driver.submit(kRx, {}, {30'000});
    send(frame(pattern(20'000)));
    EXPECT_TRUE(driver.await(kRx) == frame(pattern(20'000), {.buffer_count = 1}));

    // The header of the next lies across two chains.
    driver.submit(kRx, {}, {2, 3});
    for (unsigned i = 0; i < 4 + 250'000 / buffer_size; ++i) {
      driver.submit(kRx, {}, {buffer_size});
    }
    send(frame(pattern(30'000), {.segmentation = NetHeader::kTcp6}));
    for (unsigned lead = 5; const unsigned size : {65'000U, 40'948U, 60U, 20'000U}) {
      const std::size_t rest = sizeof(NetHeader) + size - lead;
      const std::uint16_t count =
          (std::exchange(lead, 0) > 0 ? 1 : 0) + (rest - 1) / buffer_size + 1;
      send(frame(pattern(size, size)));
      std::string received;
      for (unsigned i = 0; i < count; ++i) {
        received += driver.await(kRx);
      }
      EXPECT_TRUE(received == frame(pattern(size, size), {.buffer_count = count})) << size;
    }
    EXPECT_EQ(driver.counter("rx_dropped"), 1U);
  }
}

TEST_F(NetTest, ReadsIntoMoreBuffersThanOneSystemCallTakes) {
  start();
  driver.submit(kRx, {}, {20'012});
  for (int i = 0; i < 10; ++i) {
    driver.submit(kRx, {}, std::vector<std::uint32_t>(200, 10), true);
  }
  send(frame(pattern(20'000)));
  driver.await(kRx);
  send(frame(pattern(19'000, 1)));
  std::string received;
  for (int i = 0; i < 10; ++i) {
    received += driver.await(kRx);
  }
  EXPECT_TRUE(received == frame(pattern(19'000, 1), {.buffer_count = 10}));
}

TEST_F(NetTest, RoomTakenAheadOutlivesASnapshotButNotAReset) {
  const auto receive_large = [&](unsigned seed) {
    send(frame(pattern(20'000, seed)));
    EXPECT_TRUE(driver.await(kRx) == frame(pattern(20'000, seed), {.buffer_count = 1})) << seed;
  };
  start();
  for (int i = 0; i < 3; ++i) {
    driver.submit(kRx, {}, {30'000});
  }
  receive_large(1);

  const std::string state = driver.save();
  driver.plug<Net>(new_tap());
  driver.restore(state);
  receive_large(2);

  driver.start();
  driver.submit(kRx, {}, {30'000});
  receive_large(3);
}

TEST_F(NetTest, DropsAFrameThatCanNeverFit) {
  for (const std::uint64_t features : {tests::kAllFeatures, ~feature(kNetMergedBuffers)}) {
    start(features, 4);
    for (int i = 0; i < 4; ++i) {
      driver.submit(kRx, {}, {100});
    }
    send(frame(pattern(400)));
    send(frame("small"));
    EXPECT_EQ(driver.await(kRx), frame("small", {.buffer_count = 1}));
    EXPECT_EQ(driver.counter("rx_dropped"), 1U);
  }
}

TEST_F(NetTest, DeliversOnlyTheOffloadsThatWereNegotiated) {
  start(~(feature(kNetGuestChecksum) | feature(kNetGuestTso4) | feature(kNetGuestTso6)));
  driver.submit(kRx, {}, {100});
  send(frame("unsummed", {.flags = NetHeader::kNeedsChecksum}));
  send(frame("uncut", {.segmentation = NetHeader::kTcp6}));
  send(frame("checked", {.flags = 2}));
  EXPECT_EQ(driver.await(kRx), frame("checked", {.buffer_count = 1}));
}

TEST_F(NetTest, KeepsItsAddressAndOffloadsWhenRestoredOnAnotherTap) {
  start();
  driver.submit(kRx, {}, {100});
  const std::string state = driver.save();
  driver.plug<Net>(new_tap());
  driver.restore(state);
  EXPECT_EQ(driver.config(6), text_of(kMac));
  const NetHeader header{.flags = 1, .segmentation = NetHeader::kTcp4, .buffer_count = 1};
  send(frame("hello", header));
  EXPECT_EQ(driver.await(kRx), frame("hello", header));
}

TEST_F(NetTest, SetsTheTapsOffloadsFromTheFeaturesAndAgainAfterARestore) {
  const auto offloads_for = [&](std::uint64_t features) {
    tap_settings = TapSettings();
    start(features);
    tests::settle(loop);
    return tap_settings->offloads;
  };
  EXPECT_EQ(offloads_for(~feature(kNetGuestChecksum)), 0U);
  EXPECT_EQ(offloads_for(~feature(kNetGuestTso6)), TUN_F_CSUM | TUN_F_TSO4);

  const std::string state = driver.save();
  tap_settings = TapSettings();
  driver.plug<Net>(new_tap());
  driver.restore(state);
  tests::settle(loop);
  EXPECT_EQ(tap_settings->offloads, TUN_F_CSUM | TUN_F_TSO4);
  EXPECT_EQ(tap_settings->header_size, 12);
}

TEST_F(NetTest, RefusesATapThatCarriesNoHeader) {
  tap_settings = TapSettings{.flags = IFF_TAP};
  EXPECT_THAT([&] { start(); }, tests::fails_with(base::ErrorKind::kInvalid, "IFF_VNET_HDR"));
}

TEST_F(NetTest, OutlivesItsTapAndTakesAnother) {
  Net& net = start();
  wire = {};
  driver.submit(kRx, {}, {100});
  tests::settle(loop);
  net.replace_tap(new_tap());
  send(frame("again"));
  EXPECT_EQ(driver.await(kRx), frame("again", {.buffer_count = 1}));
}

TEST_F(NetTest, DropsFramesWhileUnpluggedAndSetsUpTheTapThatComesLater) {
  Net& net = driver.plug<Net>(base::Fd(), kMac);
  driver.start(tests::kAllFeatures, kMaxQueueSize);
  driver.submit(kRx, {}, {100});
  driver.submit(kTx, {frame("lost")}, {});
  EXPECT_EQ(driver.await(kTx), "");
  EXPECT_EQ(driver.counter("tx_dropped"), 1U);
  tests::settle(loop);
  EXPECT_FALSE(loop.run_one_if_ready());

  tap_settings = TapSettings();
  net.replace_tap(new_tap());
  EXPECT_EQ(tap_settings->offloads, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6);
  send(frame("found"));
  EXPECT_EQ(driver.await(kRx), frame("found", {.buffer_count = 1}));

  net.replace_tap({});
  driver.submit(kTx, {frame("lost")}, {});
  EXPECT_EQ(driver.await(kTx), "");
  EXPECT_EQ(driver.counter("tx_dropped"), 2U);
}

}  // namespace
}  // namespace mayfly::devices::virtio
