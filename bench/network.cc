#include "bench/network.h"

#include <arpa/inet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <bit>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/namespaces.h"
#include "bench/waiting.h"
#include "protocol/link.h"

namespace mayfly::bench {
namespace {

base::Fd tcp_socket() {
  return base::Fd(
      base::check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket"));
}

sockaddr address_of(const char* text, std::uint16_t port = 0) {
  return std::bit_cast<sockaddr>(
      sockaddr_in{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {::inet_addr(text)}});
}

void configure(const std::string& interface, unsigned long setting, ifreq request) {
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  base::check(::ioctl(tcp_socket().get(), setting, &request), "cannot set up {}", interface);
}

base::Fd socket_on(const std::string& tap) {
  // The address's class gives the network, which holds the guest's address too.
  configure(tap, SIOCSIFADDR, {.ifr_ifru = {address_of(protocol::kNameServerAddress)}});
  base::Fd socket = tcp_socket();
  base::check(::setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, tap.c_str(), tap.size()),
              "cannot bind a socket to {}", tap);
  return socket;
}

base::Fd without_delay(base::Fd socket) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return socket;
}

base::Fd listening(base::Fd socket, const sockaddr& address) {
  base::check(::bind(socket.get(), &address, sizeof(address)), "cannot bind the server's port");
  base::check(::listen(socket.get(), 1), "cannot listen for the guest");
  return socket;
}

}  // namespace

void enter_own_network() {
  const base::IdentityMap identity;
  if (::unshare(CLONE_NEWNET) < 0 &&
      (::unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0 || !identity.apply())) {
    base::fail_namespace("make a network namespace", errno);
  }
  configure("lo", SIOCSIFFLAGS, {.ifr_ifru = {.ifru_flags = IFF_UP}});
  // Taps would otherwise look for routers, and wake their guests.
  std::ofstream("/proc/sys/net/ipv6/conf/default/disable_ipv6") << 1;
  // The same address lies behind every tap.
  for (const char* interface : {"all", "default"}) {
    std::ofstream(fmt::format("/proc/sys/net/ipv4/conf/{}/rp_filter", interface)) << 0;
  }
}

std::string make_tap(uid_t owner) {
  const base::Fd tun = base::open_file("/dev/net/tun", O_RDWR);
  ifreq request{.ifr_ifrn = {"tap%d"},
                .ifr_ifru = {.ifru_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR}};
  base::check(::ioctl(tun.get(), TUNSETIFF, &request), "cannot make a tap");
  base::check(::ioctl(tun.get(), TUNSETPERSIST, 1), "cannot keep a tap");
  base::check(::ioctl(tun.get(), TUNSETOWNER, owner), "cannot give a tap away");
  std::string name = request.ifr_name;

  request.ifr_hwaddr = {.sa_family = ARPHRD_ETHER};
  std::memcpy(request.ifr_hwaddr.sa_data, protocol::kLinkMac.data(), protocol::kLinkMac.size());
  configure(name, SIOCSIFHWADDR, request);
  configure(name, SIOCSIFFLAGS, {.ifr_ifru = {.ifru_flags = IFF_UP | IFF_NOARP}});
  return name;
}

base::Fd dial_guest(const std::string& tap, std::uint16_t port) {
  base::Fd socket = socket_on(tap);
  const sockaddr guest = address_of(protocol::kGuestAddress, port);
  base::check(::connect(socket.get(), &guest, sizeof(guest)), "cannot connect to the guest");
  return without_delay(std::move(socket));
}

base::Fd listen_on_tap(const std::string& tap, std::uint16_t port) {
  return listening(socket_on(tap), address_of(protocol::kNameServerAddress, port));
}

base::Fd listen_on_loopback(std::uint16_t port) {
  return listening(tcp_socket(), address_of("127.0.0.1", port));
}

base::Fd accept_from(const base::Fd& listener) {
  await_readable(listener, {}, std::chrono::minutes(2));
  const int accepted = ::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC);
  return without_delay(base::Fd(base::check(accepted, "cannot accept the guest's connection")));
}

}  // namespace mayfly::bench
