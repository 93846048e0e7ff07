#include "protocol/packet.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/error.h"
#include "base/units.h"

namespace mayfly::protocol {
namespace {

using base::ErrorKind;
using base::fail;
using base::Fd;

constexpr std::size_t kMaxPacketSize = 32 * base::kKiB;
constexpr std::size_t kMaxDescriptors = 253;  // The kernel's SCM_MAX_FD.

struct alignas(cmsghdr) Ancillary {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes;
};

/// Waits even if the socket is non-blocking, as one that an event loop watches may be.
template <typename Call>
ssize_t when_ready(const Fd& socket, short event, Call call) {
  ssize_t result = 0;
  while ((result = base::retry_interrupted(call)) < 0 && errno == EAGAIN) {
    pollfd ready{.fd = socket.get(), .events = event};
    ::poll(&ready, 1, -1);
  }
  return result;
}

std::vector<Fd> descriptors_in(msghdr& message) {
  std::vector<Fd> descriptors;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) {
      continue;
    }
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
      descriptors.emplace_back(fd);
    }
  }
  return descriptors;
}

}  // namespace

void send_raw(const Fd& socket, std::string_view bytes, std::span<const int> descriptors) {
  if (bytes.size() > kMaxPacketSize || descriptors.size() > kMaxDescriptors) {
    fail(ErrorKind::kTooLarge, "a control message holds at most {} bytes and {} descriptors",
         kMaxPacketSize, kMaxDescriptors);
  }
  iovec data{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  Ancillary ancillary{};
  if (const std::size_t size = descriptors.size() * sizeof(int)) {
    message.msg_control = &ancillary;
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(size);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), size);
  }
  base::check(
      when_ready(socket, POLLOUT, [&] { return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL); }),
      "cannot send on the control socket");
}

std::optional<RawPacket> receive_raw(const Fd& socket) {
  std::array<char, kMaxPacketSize> bytes;
  Ancillary ancillary;
  iovec data{.iov_base = bytes.data(), .iov_len = bytes.size()};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = &ancillary,
                 .msg_controllen = sizeof(ancillary)};
  const auto receive = [&] { return ::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC); };
  ssize_t size = when_ready(socket, POLLIN, receive);
  if (size < 0 && errno == ECONNRESET) {
    // The peer left a packet unread. That is reported once, ahead of the packets that it sent.
    size = when_ready(socket, POLLIN, receive);
  }
  base::check(size, "cannot read the control socket");
  std::vector<Fd> descriptors = descriptors_in(message);
  if (size == 0) {
    return std::nullopt;
  }
  if ((message.msg_flags & MSG_TRUNC) != 0) {
    fail(ErrorKind::kInvalid, "a control message is longer than {} bytes", kMaxPacketSize);
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) {
    fail(ErrorKind::kSystem, "cannot take a control message's descriptors: too many open files");
  }
  return RawPacket{std::string(bytes.data(), size), std::move(descriptors)};
}

}  // namespace mayfly::protocol
