#include "devices/virtio/vsock.h"

#include <linux/virtio_mmio.h>
#include <unistd.h>

#include <gtest/gtest.h>

#include "base/file.h"
#include "tests/devices/driver.h"

namespace mayfly::devices::virtio {
namespace {

using tests::pattern;

constexpr unsigned kToGuest = 0;
constexpr unsigned kFromGuest = 1;
constexpr unsigned kEvents = 2;
constexpr std::uint32_t kPort = 52;
constexpr std::uint32_t kBufferSize = 4096;
constexpr std::uint32_t kWindow = VsockConnection::kWindow;

struct Packet {
  std::uint16_t op = 0;
  std::uint32_t flags = 0;
  VsockPorts ports;
  std::uint32_t forwarded = 0;
  std::string data;
};

/// The host's end of a connection, and the guest's name for it.
struct Call {
  base::Fd stream;
  VsockPorts ports;
};

struct VsockTest : testing::Test {
  void plug() {
    vsock = &driver.plug<Vsock>(3, [this](std::uint32_t port) {
      auto ends = base::make_socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
      dialled = std::move(ends.first);
      return port == 80 ? std::move(ends.second) : base::Fd();
    });
  }

  void start(int buffers = 16) {
    driver.start();
    for (int i = 0; i < buffers; ++i) {
      driver.submit(kToGuest, {}, {kBufferSize});
    }
    driver.submit(kEvents, {}, {4});
    driver.submit(kEvents, {}, {4});
  }

  void SetUp() override {
    plug();
    start();
  }

  void migrate() {
    const std::string state = driver.save();
    plug();
    driver.restore(state);
  }

  base::Fd connect(const Vsock::Greeter& greeter = {}) const {
    auto ends = base::make_socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
    vsock->connect(kPort, std::move(ends.second), greeter);
    return std::move(ends.first);
  }

  Call accept(base::Fd stream) {
    const Packet request = receive();
    EXPECT_EQ(request.op, VIRTIO_VSOCK_OP_REQUEST);
    EXPECT_EQ(request.ports.guest, kPort);
    send({.op = VIRTIO_VSOCK_OP_RESPONSE, .ports = request.ports});
    return {std::move(stream), request.ports};
  }

  void send(const Packet& packet) {
    const VsockHeader header{.src_cid = 3,
                             .dst_cid = 2,
                             .src_port = packet.ports.guest,
                             .dst_port = packet.ports.host,
                             .len = static_cast<std::uint32_t>(packet.data.size()),
                             .type = VIRTIO_VSOCK_TYPE_STREAM,
                             .op = packet.op,
                             .flags = packet.flags,
                             .buf_alloc = guest_window,
                             .fwd_cnt = packet.forwarded};
    driver.submit(kFromGuest, {tests::text_of(header), packet.data}, {}, true);
  }

  void say(const Call& call, const std::string& data) {
    send({.op = VIRTIO_VSOCK_OP_RW, .ports = call.ports, .data = data});
  }

  void shut(const Call& call, std::uint32_t flags) {
    send({.op = VIRTIO_VSOCK_OP_SHUTDOWN, .flags = flags, .ports = call.ports});
  }

  Packet receive() {
    const std::string bytes = driver.await(kToGuest);
    ++received;
    driver.submit(kToGuest, {}, {kBufferSize});
    const auto header = tests::object_from<VsockHeader>(bytes);
    EXPECT_TRUE(header.src_cid == 2 && header.dst_cid == 3);
    EXPECT_EQ(sizeof(header) + header.len, bytes.size());
    return {header.op,
            header.flags,
            {header.src_port, header.dst_port},
            header.fwd_cnt,
            bytes.substr(sizeof(header))};
  }

  bool is_quiet() {
    tests::settle(loop);
    return driver.ring(kToGuest).used_count() == received;
  }

  /// Reads that much, or to the end of the stream.
  std::string read(const base::Fd& stream, std::size_t limit = base::kMiB) {
    std::string text;
    tests::run_until(loop, [&] {
      std::array<char, 16384> buffer{};
      const ssize_t count = ::read(stream.get(), buffer.data(), buffer.size());
      const bool ended = count == 0 || (count < 0 && errno != EAGAIN);
      text.append(buffer.data(), std::max<ssize_t>(count, 0));
      return ended || text.size() >= limit;
    });
    return text;
  }

  static void write(const base::Fd& stream, std::string_view text) {
    base::write_all(stream.get(), text, "the stream");
  }

  /// A connection whose socket holds next to nothing, so that the device has to buffer.
  Call narrow_call() {
    auto ends = base::make_socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
    const int size = 1;
    ::setsockopt(ends.second.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
    vsock->connect(kPort, std::move(ends.second));
    return accept(std::move(ends.first));
  }

  EventLoop loop;
  tests::Driver driver{loop};
  Vsock* vsock = nullptr;
  base::Fd dialled;
  std::uint32_t guest_window = 256 * base::kKiB;
  std::uint16_t received = 0;
};

TEST_F(VsockTest, ServesACallWithThreeInterrupts) {
  base::Fd stream = connect();
  write(stream, "question");
  const Call call = accept(std::move(stream));
  EXPECT_EQ(receive().data, "question");
  driver.await(kFromGuest);
  say(call, "answer");
  shut(call, VIRTIO_VSOCK_SHUTDOWN_SEND | VIRTIO_VSOCK_SHUTDOWN_RCV);
  EXPECT_EQ(read(call.stream), "answer");
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RST);
  EXPECT_TRUE(is_quiet());
  EXPECT_EQ(driver.counter("interrupts"), 3U);
}

TEST_F(VsockTest, PutsOffTheInterruptForWhatTheGuestSentButNeverLosesIt) {
  const Call call = accept(connect());
  const auto say_and_count = [&](int packets) {
    tests::settle(loop);
    while (driver.ring(kFromGuest).take()) {
    }
    const std::uint64_t before = driver.counter("interrupts");
    for (int i = 0; i < packets; ++i) {
      say(call, "x");
    }
    tests::run_until(loop, [&] { return driver.counter("interrupts") > before; });
    return driver.counter("interrupts") - before;
  };
  EXPECT_EQ(say_and_count(1), 1U);
  EXPECT_EQ(say_and_count(kMaxQueueSize / 2), 1U);

  // A snapshot has no timer, so the guest is told before it is taken.
  while (driver.ring(kFromGuest).take()) {
  }
  const std::uint64_t before = driver.counter("interrupts");
  say(call, "x");
  tests::settle(loop);
  driver.save();
  EXPECT_EQ(driver.counter("interrupts"), before + 1);
}

TEST_F(VsockTest, HoldsAConnectUntilTheDriverIsReady) {
  plug();
  driver.transport().resume();
  base::Fd stream = connect();
  tests::settle(loop);
  start();
  const Call call = accept(std::move(stream));
  say(call, "up");
  EXPECT_EQ(read(call.stream, 2), "up");
}

TEST_F(VsockTest, GreetsOnlyAStreamThatTheGuestAccepts) {
  const auto greeter = [](std::uint32_t port) { return "OK " + std::to_string(port) + "\n"; };
  const base::Fd refused = connect(greeter);
  send({.op = VIRTIO_VSOCK_OP_RST, .ports = receive().ports});
  EXPECT_EQ(read(refused), "");

  const Call call = accept(connect(greeter));
  say(call, "banner");
  shut(call, VIRTIO_VSOCK_SHUTDOWN_SEND);
  EXPECT_EQ(read(call.stream), greeter(call.ports.host) + "banner");
}

TEST_F(VsockTest, LetsTheDialerDecideOnTheGuestsConnections) {
  send({.op = VIRTIO_VSOCK_OP_REQUEST, .ports = {81, 1000}});
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RST);
  send({.op = VIRTIO_VSOCK_OP_REQUEST, .ports = {80, 1000}});
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RESPONSE);
  write(dialled, "welcome");
  EXPECT_EQ(receive().data, "welcome");
}

TEST_F(VsockTest, SendsNoMoreThanTheGuestHasRoomFor) {
  guest_window = 10;
  const Call call = accept(connect());
  write(call.stream, "0123456789abcdef");
  EXPECT_EQ(receive().data, "0123456789");
  EXPECT_TRUE(is_quiet());
  guest_window = 4;
  send({.op = VIRTIO_VSOCK_OP_CREDIT_UPDATE, .ports = call.ports, .forwarded = 2});
  EXPECT_TRUE(is_quiet()) << "the window shrank below what is in flight";
  send({.op = VIRTIO_VSOCK_OP_CREDIT_UPDATE, .ports = call.ports, .forwarded = 10});
  EXPECT_EQ(receive().data, "abcd");
}

TEST_F(VsockTest, SpreadsALongStreamOverBuffersOfAnyShapeAndWithinItsCredit) {
  plug();
  start(0);
  guest_window = 50'001;
  driver.submit(kToGuest, {}, {kBufferSize});
  const Call call = accept(connect());
  driver.submit(kToGuest, {}, {45});
  driver.submit(kToGuest, {"ignored"}, {10, 40, 300});
  for (int i = 0; i < 8; ++i) {
    driver.submit(kToGuest, {}, std::vector<std::uint32_t>(200, 10), true);
  }
  const std::string stream = pattern(120'000);
  write(call.stream, stream);

  std::string heard;
  const auto hear_up_to = [&](std::size_t size) {
    while (heard.size() < size) {
      heard += receive().data;
    }
    EXPECT_TRUE(heard == stream.substr(0, size));
    EXPECT_TRUE(is_quiet());
  };
  hear_up_to(guest_window);
  guest_window = 256 * base::kKiB;
  send({.op = VIRTIO_VSOCK_OP_CREDIT_UPDATE, .ports = call.ports});
  hear_up_to(stream.size());
}

TEST_F(VsockTest, NeedsAResetAfterABufferWithNoRoomInTheMiddleOfAStream) {
  const Call call = accept(connect());
  driver.submit(kToGuest, {}, {sizeof(VsockHeader)});
  write(call.stream, pattern(100'000));
  tests::settle(loop);
  EXPECT_TRUE(driver.needs_reset());
}

TEST_F(VsockTest, GivesCreditOnlyAsTheHostReads) {
  const Call call = narrow_call();
  const std::string data = pattern(kWindow);
  say(call, data);
  EXPECT_TRUE(is_quiet());
  EXPECT_TRUE(read(call.stream, kWindow) == data);
  EXPECT_GT(receive().forwarded, kWindow / 2);
  send({.op = VIRTIO_VSOCK_OP_CREDIT_REQUEST, .ports = call.ports});
  const Packet update = receive();
  EXPECT_EQ(update.op, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
  EXPECT_EQ(update.forwarded, kWindow);
}

TEST_F(VsockTest, ResetsAGuestThatOverdrawsItsCreditAndKeepsWhatItHadAccepted) {
  const Call call = narrow_call();
  say(call, pattern(kWindow));
  say(call, pattern(kWindow / 2));
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RST);
  EXPECT_TRUE(read(call.stream) == pattern(kWindow));
}

TEST_F(VsockTest, PassesOnAHalfCloseFromTheHostAndThenItsHangup) {
  Call call = accept(connect());
  ::shutdown(call.stream.get(), SHUT_WR);
  EXPECT_EQ(receive().flags, VIRTIO_VSOCK_SHUTDOWN_SEND);
  say(call, "still here");
  EXPECT_EQ(read(call.stream, 10), "still here");
  EXPECT_TRUE(is_quiet());
  call.stream = {};
  EXPECT_EQ(receive().flags, VIRTIO_VSOCK_SHUTDOWN_SEND | VIRTIO_VSOCK_SHUTDOWN_RCV);
}

TEST_F(VsockTest, PassesOnAHalfCloseFromTheGuestAfterItsData) {
  const Call call = narrow_call();
  say(call, pattern(50'000));
  shut(call, VIRTIO_VSOCK_SHUTDOWN_SEND);
  EXPECT_TRUE(read(call.stream) == pattern(50'000));
  write(call.stream, "still here");
  EXPECT_EQ(receive().data, "still here");
}

TEST_F(VsockTest, FailsTheHostsWritesOnceTheGuestStopsReceiving) {
  const Call call = accept(connect());
  shut(call, VIRTIO_VSOCK_SHUTDOWN_RCV);
  say(call, "last");
  EXPECT_EQ(read(call.stream, 4), "last");
  EXPECT_EQ(::send(call.stream.get(), "x", 1, MSG_NOSIGNAL), -1);
}

TEST_F(VsockTest, DeliversWhatTheHostWroteBeforeItClosed) {
  Call call = accept(connect());
  write(call.stream, "goodbye");
  call.stream = {};
  EXPECT_EQ(receive().data, "goodbye");
  EXPECT_EQ(receive().flags, VIRTIO_VSOCK_SHUTDOWN_SEND | VIRTIO_VSOCK_SHUTDOWN_RCV);
}

TEST_F(VsockTest, LetsConnectionsTakeTurns) {
  const Call busy = accept(connect());
  const Call quiet = accept(connect());
  write(busy.stream, pattern(150'000));
  tests::settle(loop);
  write(quiet.stream, "me too");
  int ahead = 0;
  while (receive().ports != quiet.ports) {
    ++ahead;
  }
  EXPECT_LE(ahead, 17) << "the 16 buffers that were full already, and one more";
}

TEST_F(VsockTest, StopsTakingPacketsWhileItsResetsPileUp) {
  start(0);
  for (std::uint32_t i = 0; i < Vsock::kMaxPendingResets + 10; ++i) {
    send({.op = VIRTIO_VSOCK_OP_RW, .ports = {1, i}});
    tests::settle(loop);
  }
  EXPECT_EQ(driver.ring(kFromGuest).used_count(), Vsock::kMaxPendingResets);
  driver.submit(kToGuest, {}, {kBufferSize});
  for (std::uint32_t i = 0; i < Vsock::kMaxPendingResets + 10; ++i) {
    EXPECT_EQ(receive().ports.guest, i);
  }
}

TEST_F(VsockTest, RefusesConnectionsBeyondItsCap) {
  for (std::size_t i = 0; i < Vsock::kMaxConnections; ++i) {
    connect();
  }
  EXPECT_EQ(driver.counter("connections_refused"), 0U);
  EXPECT_EQ(read(connect()), "");
  send({.op = VIRTIO_VSOCK_OP_REQUEST, .ports = {80, 1000}});
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RST);
  EXPECT_EQ(driver.counter("connections_refused"), 2U);
}

TEST_F(VsockTest, NeedsAResetAfterAPacketThatIsCutShortAndThenClosesItsStreams) {
  const Call call = accept(connect());
  driver.submit(kFromGuest, {tests::text_of(VsockHeader{.len = 5}), "four"}, {}, true);
  tests::run_until(loop, [&] { return driver.needs_reset(); });
  driver.write(VIRTIO_MMIO_STATUS, 0);
  EXPECT_EQ(read(call.stream), "");
}

TEST_F(VsockTest, NeedsAResetAfterABufferWithNoRoomForData) {
  start(0);
  driver.submit(kToGuest, {}, {sizeof(VsockHeader)});
  const base::Fd stream = connect();
  tests::settle(loop);
  EXPECT_TRUE(driver.needs_reset());
}

TEST_F(VsockTest, ResetsAConnectionThatGetsAPacketOutOfTurn) {
  const base::Fd unanswered = connect();
  send({.op = VIRTIO_VSOCK_OP_RW, .ports = receive().ports, .data = "early"});
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RST);
  EXPECT_EQ(read(unanswered), "");

  const Call call = accept(connect());
  send({.op = VIRTIO_VSOCK_OP_REQUEST, .ports = call.ports});
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RST);
  EXPECT_EQ(read(call.stream), "");
}

TEST_F(VsockTest, KeepsItsConnectionsInTheVmThatWasSaved) {
  const Call call = accept(connect());
  driver.save();
  write(call.stream, "meanwhile");
  EXPECT_TRUE(is_quiet());
  driver.transport().resume();
  EXPECT_EQ(receive().data, "meanwhile");
  EXPECT_EQ(driver.ring(kEvents).used_count(), 0);
}

TEST_F(VsockTest, DeliversNothingAfterARestoreUntilTheResetIsAcknowledged) {
  const Call old = accept(connect());
  migrate();
  base::Fd stream = connect();
  EXPECT_EQ(driver.await(kEvents), std::string(4, '\0'));
  driver.notify(kEvents);
  EXPECT_TRUE(is_quiet());

  driver.submit(kEvents, {}, {4});
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_RST) << "for the response that was still in the queue";
  EXPECT_NE(accept(std::move(stream)).ports, old.ports);
}

TEST_F(VsockTest, WaitsForBothAcknowledgementsIfSavedAgainBeforeTheFirst) {
  const Call old = accept(connect());
  migrate();
  tests::settle(loop);
  migrate();
  const base::Fd stream = connect();
  for (int reset = 0; reset < 2; ++reset) {
    driver.await(kEvents);
    EXPECT_TRUE(is_quiet());
    driver.submit(kEvents, {}, {4});
  }
  EXPECT_EQ(receive().op, VIRTIO_VSOCK_OP_REQUEST);
}

TEST_F(VsockTest, SkipsTheResetForAGuestThatHadNoConnection) {
  migrate();
  accept(connect());
  EXPECT_EQ(driver.ring(kEvents).used_count(), 0);
  EXPECT_EQ(tests::object_from<std::uint64_t>(driver.config(8)), 3U);
}

}  // namespace
}  // namespace mayfly::devices::virtio
