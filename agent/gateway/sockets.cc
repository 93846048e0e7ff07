#include "agent/gateway/sockets.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace mayfly::agent::gateway {

void answer_packet(const base::Fd& socket,
                   const std::function<std::string(std::string_view)>& reply) {
  // A question is at the start of its packet, and at most 271 bytes long with the header.
  std::array<char, 512> packet;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(in_pktinfo))> control{};
  sockaddr_in sender{};
  iovec bytes{packet.data(), packet.size()};
  msghdr message{.msg_name = &sender,
                 .msg_namelen = sizeof(sender),
                 .msg_iov = &bytes,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t size = ::recvmsg(socket.get(), &message, MSG_DONTWAIT);
  if (size < 0) {
    return;
  }
  std::string response = reply({packet.data(), static_cast<std::size_t>(size)});
  if (response.empty()) {
    return;
  }
  if (cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    in_pktinfo route{};
    std::memcpy(&route, CMSG_DATA(header), sizeof(route));
    route.ipi_spec_dst = route.ipi_addr;
    std::memcpy(CMSG_DATA(header), &route, sizeof(route));
  }
  bytes = {response.data(), response.size()};
  ::sendmsg(socket.get(), &message, MSG_DONTWAIT);
}

std::pair<Address, std::uint16_t> original_destination(const base::Fd& connection) {
  sockaddr_in local{};
  socklen_t size = sizeof(local);
  ::getsockname(connection.get(), reinterpret_cast<sockaddr*>(&local), &size);
  return {Address::from_v4(ntohl(local.sin_addr.s_addr)), ntohs(local.sin_port)};
}

}  // namespace mayfly::agent::gateway
