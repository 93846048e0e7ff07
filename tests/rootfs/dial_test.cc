#include "rootfs/guest/dial.h"

#include <arpa/inet.h>

#include <thread>

#include "base/file.h"
#include "tests/support/errors.h"

namespace mayfly::rootfs {
namespace {

class Dial : public testing::Test {
 protected:
  Dial() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* any = reinterpret_cast<sockaddr*>(&address);
    base::check(::bind(listener.get(), any, size), "cannot bind");
    ::getsockname(listener.get(), any, &size);
    port = ntohs(address.sin_port);
    base::check(::listen(listener.get(), 1), "cannot listen");

    auto [ours, theirs] = base::make_socket_pair();
    base::set_nonblocking(theirs);
    agent = std::move(ours);
    guest =
        std::jthread([this, end = Connection(std::move(theirs))]() mutable { dial(end, port); });
    server = base::Fd(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  }

  static std::string all_of(const base::Fd& socket) {
    return base::read_all(socket.get(), 16 * base::kMiB, "a socket");
  }

  static void say_and_end(const base::Fd& socket, std::string_view bytes) {
    base::write_all(socket.get(), bytes, "a socket");
    ::shutdown(socket.get(), SHUT_WR);
  }

  static std::string done() {
    std::string frame;
    protocol::guest::append_message(frame, protocol::guest::Done{});
    return frame;
  }

  base::Fd listener{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::uint16_t port = 0;
  std::jthread guest;
  base::Fd agent;
  base::Fd server;
};

TEST_F(Dial, CarriesAnAnswerThatComesAfterTheEndOfTheQuestion) {
  say_and_end(agent, "question");
  EXPECT_EQ(all_of(server), "question");
  const std::string answer(8 * base::kMiB, 'a');
  const std::jthread writer([&] { say_and_end(server, answer); });
  EXPECT_TRUE(all_of(agent) == done() + answer);
}

TEST_F(Dial, GoesOnSendingToAServerThatHasEndedItsOwnSide) {
  say_and_end(server, "banner");
  EXPECT_EQ(all_of(agent), done() + "banner");
  say_and_end(agent, "late");
  EXPECT_EQ(all_of(server), "late");
}

TEST_F(Dial, EndsWhenTheAgentHasGoneThoughTheServerStaysSilent) {
  std::string frame = done();
  EXPECT_EQ(base::read_some(agent.get(), frame, "the guest"), done());
  agent = {};
  guest.join();
  EXPECT_EQ(all_of(server), "");
}

}  // namespace
}  // namespace mayfly::rootfs
