#include "network/namespace.h"

#include <arpa/inet.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/tcp.h>
#include <nftables/libnftables.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <tuple>

#include "base/error.h"
#include "base/namespaces.h"
#include "base/scope_exit.h"
#include "protocol/link.h"

namespace mayfly::network {
namespace {

using base::check;
using base::Fd;

constexpr std::uint16_t kListenerPort = 1;
constexpr std::uint16_t kDnsPort = 53;
constexpr int kBacklog = 1024;
constexpr int kBufferBytes = 200'000;

/// UDP to any port but 53 finds no socket, and is refused by the kernel. ICMP is dropped, or the
/// kernel would answer a ping of any address. Protocols are numbers, as /etc/protocols is optional.
constexpr const char* kRules = R"(
table ip mayfly {{
  chain guest {{
    type filter hook prerouting priority -150; policy drop;
    meta l4proto {0} tproxy to :{1} accept
    meta l4proto {2} accept
  }}
}})";

Fd make_socket(int family, int type) {
  return Fd(
      check(::socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "cannot make a socket"));
}

/// Neither setting is a guard, and a container's /proc/sys may be read-only.
void try_setting(const char* path, char value) {
  const Fd file(::open(path, O_WRONLY | O_CLOEXEC));
  std::ignore = ::write(file.get(), &value, 1);
}

Fd open_tun() {
  Fd tun(::open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK));
  if (!tun) {
    const int code = errno;
    base::fail(base::ErrorKind::kSystem, "cannot open /dev/net/tun: {}. {}",
               base::describe_errno(code),
               code == EACCES ? "Give it its usual mode, with chmod 666 /dev/net/tun"
                              : "Load the module with modprobe tun, and pass the device to a "
                                "container (for Docker, --device /dev/net/tun)");
  }
  return tun;
}

/// `socket` is any of the namespace's. Returns the interface's index.
int make_tap(const Fd& tun, const Fd& socket) {
  ifreq request{.ifr_ifrn = {"guest"}};
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  check(::ioctl(tun.get(), TUNSETIFF, &request), "cannot make a tap");
  // Otherwise its last close would remove it, and wait tens of milliseconds for that. This way it
  // goes with the namespace, which the kernel clears away in the background.
  check(::ioctl(tun.get(), TUNSETPERSIST, 1), "cannot set up the tap");

  request.ifr_hwaddr = {.sa_family = ARPHRD_ETHER};
  std::memcpy(request.ifr_hwaddr.sa_data, protocol::kLinkMac.data(), protocol::kLinkMac.size());
  check(::ioctl(socket.get(), SIOCSIFHWADDR, &request), "cannot set the tap's address");
  request.ifr_flags = IFF_UP | IFF_NOARP;
  check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), "cannot bring up the tap");
  check(::ioctl(socket.get(), SIOCGIFINDEX, &request), "cannot find the tap");
  return request.ifr_ifindex;
}

/// The local table is searched first, so both routes have to be in it.
void add_route(const Fd& kernel, std::uint8_t type, const char* address, std::uint8_t bits,
               int interface) {
  struct Attribute {
    rtattr header;
    std::uint32_t value;
  };
  const struct {
    nlmsghdr header;
    rtmsg route;
    Attribute destination;
    Attribute device;
  } request{
      {.nlmsg_len = sizeof(request),
       .nlmsg_type = RTM_NEWROUTE,
       .nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK},
      {.rtm_family = AF_INET,
       .rtm_dst_len = bits,
       .rtm_table = RT_TABLE_LOCAL,
       .rtm_protocol = RTPROT_STATIC,
       .rtm_scope = static_cast<std::uint8_t>(type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK),
       .rtm_type = type},
      {{sizeof(Attribute), RTA_DST}, ::inet_addr(address)},
      {{sizeof(Attribute), RTA_OIF}, static_cast<std::uint32_t>(interface)},
  };
  struct {
    nlmsghdr header;
    nlmsgerr result;
  } reply{};
  check(::send(kernel.get(), &request, sizeof(request), 0), "cannot ask for a route");
  check(::recv(kernel.get(), &reply, sizeof(reply), 0), "cannot ask for a route");
  errno = -reply.result.error;
  check(reply.result.error, "cannot add a route to {}/{}", address, bits);
}

void add_rules() {
  const std::unique_ptr<nft_ctx, void (*)(nft_ctx*)> nft(::nft_ctx_new(NFT_CTX_DEFAULT),
                                                         ::nft_ctx_free);
  ::nft_ctx_buffer_error(nft.get());
  const std::string rules = fmt::format(kRules, +IPPROTO_TCP, kListenerPort, +IPPROTO_UDP);
  if (::nft_run_cmd_from_buffer(nft.get(), rules.c_str()) != 0) {
    const std::string_view error = ::nft_ctx_get_error_buffer(nft.get());
    base::fail(base::ErrorKind::kSystem,
               "cannot add an nftables tproxy rule ({}). Load its modules, with "
               "modprobe -a nf_tables nft_tproxy",
               error.substr(0, error.find('\n')));
  }
}

void turn_on(const Fd& socket, int level, int option) {
  const int on = 1;
  check(::setsockopt(socket.get(), level, option, &on, sizeof(on)), "cannot set up a socket");
}

Fd bind_everywhere(int type, std::uint16_t port) {
  Fd socket = make_socket(AF_INET, type);
  turn_on(socket, IPPROTO_IP, IP_TRANSPARENT);
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
        "cannot bind port {}", port);
  return socket;
}

}  // namespace

Workshop::Workshop() {
  const base::IdentityMap identity;
  if (::unshare(CLONE_NEWNET) < 0 &&
      (::unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0 || !identity.apply())) {
    base::fail_namespace("make a network namespace", errno);
  }
  home_ = base::open_file("/proc/self/ns/net");
}

Ends Workshop::make() const {
  if (::unshare(CLONE_NEWNET) < 0) {
    base::fail_namespace("make a network namespace", errno);
  }
  const base::ScopeExit go_home([this] { ::setns(home_.get(), CLONE_NEWNET); });

  // The tap would otherwise look for routers, and wake an idle guest.
  try_setting("/proc/sys/net/ipv6/conf/default/disable_ipv6", '1');
  // Every refusal of UDP is then sent, and not just one a second.
  try_setting("/proc/sys/net/ipv4/icmp_ratemask", '0');

  Ends ends{.tap = open_tun(),
            .connections = bind_everywhere(SOCK_STREAM, kListenerPort),
            .queries = bind_everywhere(SOCK_DGRAM, kDnsPort)};
  turn_on(ends.connections, IPPROTO_TCP, TCP_NODELAY);
  // Left to themselves, a connection's buffers grow to megabytes that no limit of the guest's
  // counts.
  for (const int buffer : {SO_SNDBUF, SO_RCVBUF}) {
    check(::setsockopt(ends.connections.get(), SOL_SOCKET, buffer, &kBufferBytes,
                       sizeof(kBufferBytes)),
          "cannot set up a socket");
  }
  check(::listen(ends.connections.get(), kBacklog), "cannot listen for a guest's connections");
  turn_on(ends.queries, IPPROTO_IP, IP_PKTINFO);

  const int tap = make_tap(ends.tap, ends.queries);
  const Fd kernel = make_socket(AF_NETLINK, SOCK_DGRAM);
  add_route(kernel, RTN_UNICAST, protocol::kGuestAddress, 32, tap);
  add_route(kernel, RTN_LOCAL, "0.0.0.0", 0, tap);
  add_rules();
  return ends;
}

}  // namespace mayfly::network
