// The real mayfly-net. The test's own network namespace plays the guest. Needs root.
#include "agent/runtime/networks.h"

#include <arpa/inet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <fstream>
#include <set>
#include <thread>

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/process.h"
#include "protocol/link.h"
#include "tests/jail/as_user.h"
#include "tests/vmm/vmm_process.h"

namespace mayfly::tests {
namespace {

using agent::Network;
using agent::Networks;
using agent::Task;
using base::check;
using base::Fd;
using testing::HasSubstr;

constexpr const char* kFarAway = "198.51.100.7";

/// Carries frames between two taps.
void carry_frames(const std::stop_token& stop, int one, int other) {
  std::array<pollfd, 2> taps = {{{one, POLLIN}, {other, POLLIN}}};
  std::array<char, 2048> frame;
  while (!stop.stop_requested()) {
    ::poll(taps.data(), taps.size(), 20);
    for (const std::size_t i : {0, 1}) {
      if (const ssize_t size = ::read(taps[i].fd, frame.data(), frame.size()); size > 0) {
        std::ignore = ::write(taps[1 - i].fd, frame.data(), size);
      }
    }
  }
}

Fd connected(int type, const char* host, std::uint16_t port, int protocol = 0) {
  Fd socket(check(::socket(AF_INET, type | SOCK_CLOEXEC, protocol), "cannot make a socket"));
  const sockaddr_in address{AF_INET, htons(port), {::inet_addr(host)}};
  check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
        "cannot connect");
  return socket;
}

std::string next_bytes(const Fd& socket) {
  await_readable(socket);
  std::array<char, 512> buffer;
  return std::string(base::read_some(socket.get(), buffer, "a socket"));
}

bool is_quiet(const Fd& socket) {
  pollfd state{socket.get(), POLLIN};
  return ::poll(&state, 1, 0) == 0;
}

std::uint64_t namespace_of(const Fd& socket) {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof(cookie);
  check(::getsockopt(socket.get(), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size), "no cookie");
  return cookie;
}

pid_t only_child() {
  pid_t child = 0;
  std::ifstream("/proc/thread-self/children") >> child;
  return child;
}

class NetworksTest : public AsUser {
 protected:
  void prepare_as_root() override {
    guest_tap = base::open_file("/dev/net/tun", O_RDWR | O_NONBLOCK);
    ifreq request{.ifr_ifrn = {"eth0"}};
    request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    check(::ioctl(guest_tap.get(), TUNSETIFF, &request), "cannot make a tap");
    std::string mac;
    for (const std::uint8_t byte : protocol::kLinkMac) {
      mac += fmt::format("{}{:02x}", mac.empty() ? "" : ":", byte);
    }
    const std::string script = fmt::format(
        "ip link set lo up; ip link set eth0 address {0} arp off up; ip address add {1} dev eth0; "
        "ip route add default dev eth0; echo {2} {2} >/proc/sys/net/ipv4/ping_group_range",
        mac, protocol::kGuestAddress, GetParam());
    ASSERT_EQ(base::Process({.argv = {"sh", "-ec", script}, .descriptors = {-1, 1, 2}}).wait(), 0);
  }

  void run(Task<> test) { agent::run_loop(background.during(std::move(test))); }

  Task<> take(std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      std::optional<Network> network = co_await networks.take();
      const std::string obstacle = co_await networks.obstacle();
      EXPECT_EQ(obstacle, "");
      taken.push_back(std::move(network).value());
    }
  }

  Task<> until_stocked() {
    while (networks.is_busy()) {
      co_await agent::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_EQ(networks.spares(), Networks::kSpares);
  }

  Task<> take_across_a_crash() {
    co_await agent::both(take(Networks::kSpares), take(Networks::kSpares));
    co_await until_stocked();
    const pid_t maker = only_child();
    if (maker <= 0) {
      throw std::runtime_error("there is no mayfly-net");
    }
    // It waits in a namespace that has no tap.
    EXPECT_THAT(base::read_file(fmt::format("/proc/{}/net/dev", maker), base::kMiB),
                testing::Not(HasSubstr("guest")));
    ::kill(maker, SIGKILL);
    co_await take(Networks::kSpares + 1);
    co_await until_stocked();
  }

  Task<> find_obstacle(std::string& obstacle) {
    const std::optional<Network> network = co_await networks.take();
    EXPECT_FALSE(network);
    EXPECT_FALSE(networks.is_busy());
    obstacle = co_await networks.obstacle();
  }

  std::jthread plug_in(const Network& network) const {
    return std::jthread(carry_frames, guest_tap.get(), network.tap.get());
  }

  Fd guest_tap;
  agent::TaskGroup background;
  Networks networks{background, agent::namespace_factory(built("../../bin/mayfly-net"))};
  std::vector<Network> taken;
};

TEST_P(NetworksTest, EveryConnectionReachesItsOwnListenerAndTellsWhereItWasGoing) {
  run(take(2));
  const std::jthread cable = plug_in(taken[0]);
  for (const auto& [host, port] : {std::pair(kFarAway, 443), {protocol::kNameServerAddress, 1}}) {
    const Fd guest = connected(SOCK_STREAM, host, port);
    await_readable(taken[0].connections);
    const Fd gateway(::accept4(taken[0].connections.get(), nullptr, nullptr, SOCK_CLOEXEC));
    sockaddr_in local{};
    socklen_t size = sizeof(local);
    ::getsockname(gateway.get(), reinterpret_cast<sockaddr*>(&local), &size);
    EXPECT_EQ(local.sin_addr.s_addr, ::inet_addr(host));
    EXPECT_EQ(ntohs(local.sin_port), port);
    base::write_all(gateway.get(), "hello", "the guest");
    EXPECT_EQ(next_bytes(guest), "hello");
  }
  EXPECT_TRUE(is_quiet(taken[1].connections));
  EXPECT_TRUE(is_quiet(taken[1].tap));
}

TEST_P(NetworksTest, DnsIsHeardAtAnyAddressOtherUdpIsRefusedAndAPingIsNotAnswered) {
  run(take(1));
  const std::jthread cable = plug_in(taken[0]);
  const Fd ping = connected(SOCK_DGRAM, kFarAway, 0, IPPROTO_ICMP);
  base::write_all(ping.get(), std::string("\x08\0\0\0\0\0\0\x01", 8), "a ping");

  const Fd resolver = connected(SOCK_DGRAM, kFarAway, 53);
  base::write_all(resolver.get(), "query", "the gateway");
  EXPECT_EQ(next_bytes(taken[0].queries), "query");

  for (int i = 0; i < 20; ++i) {
    const Fd quic = connected(SOCK_DGRAM, kFarAway, 443);
    base::write_all(quic.get(), "hello", "the gateway");
    EXPECT_THAT([&] { next_bytes(quic); },
                testing::ThrowsMessage<base::Error>(HasSubstr("refused")));
  }
  // Frames keep their order, so an answer would have come by now.
  EXPECT_TRUE(is_quiet(ping));
}

TEST_P(NetworksTest, NoTwoShareANamespaceAndAMakerThatDiesIsReplaced) {
  run(take_across_a_crash());
  std::set<std::uint64_t> seen = {namespace_of(base::make_socket_pair().first)};
  for (const Network& network : taken) {
    EXPECT_EQ(namespace_of(network.queries), namespace_of(network.connections));
    EXPECT_TRUE(seen.insert(namespace_of(network.connections)).second);
  }
  EXPECT_EQ(seen.size(), 3 * Networks::kSpares + 2);
  EXPECT_EQ(only_child(), 0);
}

TEST_P(NetworksTest, AHostWithNoTunDeviceHasNoneAndSaysWhatToDo) {
  become(0);
  check(::mount("empty", "/dev/net", "tmpfs", 0, ""), "cannot hide /dev/net/tun");
  become(GetParam());
  std::string obstacle;
  run(find_obstacle(obstacle));
  EXPECT_THAT(obstacle, HasSubstr("modprobe tun"));
  become(0);
  ::umount("/dev/net");
}

INSTANTIATE_TEST_SUITE_P(, NetworksTest, testing::Values(0, kOrdinaryUser), name_of_user);

}  // namespace
}  // namespace mayfly::tests
