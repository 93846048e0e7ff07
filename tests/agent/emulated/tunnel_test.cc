#include "agent/emulated/tunnel.h"

#include "base/file.h"
#include "tests/support/errors.h"

namespace mayfly::agent::emulated {
namespace {

Task<> echo(Stream stream) {
  for (bool open = true; open;) {
    const std::string_view bytes = co_await stream.read();
    open = !bytes.empty();
    if (open) {
      open = co_await stream.write(bytes);
    }
  }
}

Task<> write_and_end(Stream& stream, std::string_view bytes) {
  co_await stream.write(bytes);
  stream.shut_down(SHUT_WR);
}

Task<> read_to_end(Stream& stream, std::string& bytes) {
  for (std::string_view piece = "?"; !piece.empty(); bytes += piece) {
    piece = co_await stream.read();
  }
}

Task<> round_trip(Tunnel& tunnel, std::string_view sent, std::string& received) {
  Stream stream = tunnel.dial();
  co_await both(write_and_end(stream, sent), read_to_end(stream, received));
}

Task<> write_without_end(Stream& stream) {
  const std::string block(base::kMiB, 'x');
  for (bool open = true; open;) {
    open = co_await stream.write(block);
  }
}

std::string patterned(std::size_t size) {
  std::string bytes;
  while (bytes.size() < size) {
    bytes += std::to_string(bytes.size());
  }
  return bytes;
}

class Tunnels : public testing::Test {
 protected:
  void with_both_ends(Task<> test) {
    run_loop(first_of(std::move(test), first_of(dialer.run(), inside.run())));
  }

  std::pair<base::Fd, base::Fd> link = base::make_socket_pair();
  Service service = echo;
  Tunnel dialer{std::move(link.first), Tunnel::Side::kOutside, echo};
  Tunnel inside{std::move(link.second), Tunnel::Side::kInside,
                [this](Stream socket) { return service(std::move(socket)); }};
};

TEST_F(Tunnels, CarryStreamsFromBothSidesAtOnce) {
  const std::string sent = patterned(5 * base::kMiB);
  std::string one;
  std::string other;
  with_both_ends(both(round_trip(dialer, sent, one), round_trip(inside, sent, other)));
  EXPECT_TRUE(one == sent);
  EXPECT_TRUE(other == sent);
}

TEST_F(Tunnels, AStalledStreamHoldsUpNoOther) {
  Stream stalled = dialer.dial();
  const std::string sent = patterned(8 * base::kMiB);
  std::string received;
  with_both_ends(first_of(write_without_end(stalled), round_trip(dialer, sent, received)));
  EXPECT_TRUE(received == sent);
}

Task<> refuse(Stream stream) { co_await stream.write("too large"); }

TEST_F(Tunnels, AWriterLearnsThatItsReaderHasGoneAndStillGetsTheReply) {
  service = refuse;
  Stream stream = dialer.dial();
  std::string reply;
  with_both_ends(both(write_without_end(stream), read_to_end(stream, reply)));
  EXPECT_EQ(reply, "too large");
}

TEST_F(Tunnels, LetGoOfAClientThatStaysAfterTheServiceHasClosed) {
  service = refuse;
  auto [client, accepted] = base::make_socket_pair();
  with_both_ends(dialer.forward(Stream(std::move(accepted))));
  EXPECT_EQ(base::read_all(client.get(), 100, "the reply"), "too large");
}

TEST_F(Tunnels, CloseAStreamToADoorThatIsNotOpenAndCarryOn) {
  auto [client, accepted] = base::make_socket_pair();
  std::string received;
  with_both_ends(
      both(dialer.forward(Stream(std::move(accepted)), 7), round_trip(dialer, "a", received)));
  EXPECT_EQ(base::read_all(client.get(), 100, "the reply"), "");
  EXPECT_EQ(received, "a");
}

}  // namespace
}  // namespace mayfly::agent::emulated
