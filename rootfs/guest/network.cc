#include "rootfs/guest/network.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "protocol/link.h"
#include "rootfs/guest/chunk.h"

namespace mayfly::rootfs {
namespace {

constexpr const char* kInterface = "eth0";
constexpr const char* kResolverFile = "/etc/resolv.conf";

base::Fd make_socket(int family, int protocol = 0) {
  return base::Fd(
      base::check(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC, protocol), "cannot make a socket"));
}

sockaddr address_of(const char* text) {
  return std::bit_cast<sockaddr>(
      sockaddr_in{.sin_family = AF_INET, .sin_addr = {::inet_addr(text)}});
}

void configure(const char* interface, unsigned long setting, ifreq request) {
  std::strncpy(request.ifr_name, interface, IFNAMSIZ - 1);
  base::check(::ioctl(make_socket(AF_INET).get(), setting, &request), "cannot set up {}",
              interface);
}

/// Without this route, whatever is meant for the outside fails at once, lookups included.
int change_default_route(unsigned long change) {
  const sockaddr anywhere = address_of("0.0.0.0");
  rtentry route{.rt_dst = anywhere,
                .rt_genmask = anywhere,
                .rt_flags = RTF_UP,
                .rt_dev = const_cast<char*>(kInterface)};
  return ::ioctl(make_socket(AF_INET).get(), change, &route);
}

void ask_about_sockets(const base::Fd& kernel, std::uint16_t type, std::uint16_t flags,
                       const inet_diag_req_v2& which) {
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof(request), .nlmsg_type = type, .nlmsg_flags = flags}, which};
  base::check(::send(kernel.get(), &request, sizeof(request), 0), "cannot ask about sockets");
}

bool leads_outside(const inet_diag_msg& socket) {
  // An IPv6 socket reaches IPv4 through mapped addresses, which end in the IPv4 ones.
  const std::size_t word = socket.idiag_family == AF_INET ? 0 : 3;
  const in_addr_t own = ::inet_addr(protocol::kGuestAddress);
  const in_addr_t peer = socket.id.idiag_dst[word];
  return socket.id.idiag_src[word] == own && peer != own &&
         ntohl(peer) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
}

std::vector<inet_diag_sockid> outside_connections(const base::Fd& kernel, std::uint8_t family) {
  constexpr std::uint32_t kIdle = 1U << TCP_LISTEN | 1U << TCP_CLOSE | 1U << TCP_TIME_WAIT;
  constexpr std::uint32_t kEveryState = (2U << TCP_CLOSING) - 1;
  ask_about_sockets(kernel, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP,
                    {.sdiag_family = family,
                     .sdiag_protocol = IPPROTO_TCP,
                     .idiag_states = kEveryState & ~kIdle});
  std::vector<inet_diag_sockid> found;
  while (const auto packet = read_chunk(kernel)) {
    nlmsghdr header{};
    for (std::size_t at = 0; at < packet->size(); at += NLMSG_ALIGN(header.nlmsg_len)) {
      std::memcpy(&header, packet->data() + at, sizeof(header));
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
        return found;
      }
      inet_diag_msg socket{};
      std::memcpy(&socket, packet->data() + at + sizeof(header), sizeof(socket));
      if (leads_outside(socket)) {
        found.push_back(socket.id);
      }
    }
  }
  return found;
}

/// A search walks the kernel's whole table even if it is empty.
bool has_tcp_sockets(std::uint8_t family) {
  const char* counts = family == AF_INET ? "/proc/net/sockstat" : "/proc/net/sockstat6";
  const char* none = family == AF_INET ? "TCP: inuse 0" : "TCP6: inuse 0";
  return !base::read_file(counts, base::kKiB).contains(none);
}

/// One that only waits to read would otherwise never learn that its other end is gone.
void close_outside_connections() {
  for (const std::uint8_t family : {AF_INET, AF_INET6}) {
    if (!has_tcp_sockets(family)) {
      continue;
    }
    const base::Fd kernel = make_socket(AF_NETLINK, NETLINK_SOCK_DIAG);
    for (const inet_diag_sockid& id : outside_connections(kernel, family)) {
      ask_about_sockets(kernel, SOCK_DESTROY, NLM_F_REQUEST,
                        {.sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .id = id});
    }
  }
}

template <typename Step>
void try_to(Step step) {
  try {
    step();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mayfly-guest: %s\n", error.what());
  }
}

}  // namespace

void set_up_network() {
  configure("lo", SIOCSIFFLAGS, {.ifr_ifru = {.ifru_flags = IFF_UP}});
  if (::if_nametoindex(kInterface) == 0) {
    return;
  }
  // IPv6 leads nowhere, and its search for a router would wake an idle guest.
  const std::string no_ipv6 = fmt::format("/proc/sys/net/ipv6/conf/{}/disable_ipv6", kInterface);
  base::write_all(base::open_file(no_ipv6, O_WRONLY).get(), "1", no_ipv6);
  configure(kInterface, SIOCSIFADDR, {.ifr_ifru = {address_of(protocol::kGuestAddress)}});
  configure(kInterface, SIOCSIFNETMASK, {.ifr_ifru = {address_of("255.255.255.255")}});
  configure(kInterface, SIOCSIFFLAGS, {.ifr_ifru = {.ifru_flags = IFF_UP | IFF_NOARP}});
  base::check(change_default_route(SIOCADDRT), "cannot add the default route");

  // An image may have a link here.
  ::unlink(kResolverFile);
  base::write_all(base::open_file(kResolverFile, O_WRONLY | O_CREAT | O_EXCL, 0644).get(),
                  fmt::format("nameserver {}\n", protocol::kNameServerAddress), kResolverFile);
}

void follow_link(protocol::guest::Link link, bool is_pristine) {
  using enum protocol::guest::Link;
  // With a new link even a pristine guest looks, since it is what rehearses a fork's waking.
  if (link == kNew || (link == kNone && !is_pristine)) {
    try_to(close_outside_connections);
  }
  if (link != kSame) {
    try_to([&] { change_default_route(link == kNew ? SIOCADDRT : SIOCDELRT); });
  }
}

}  // namespace mayfly::rootfs
