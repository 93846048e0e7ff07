#include <unistd.h>

#include <array>
#include <tuple>

#include "devices/virtio/vsock.h"
#include "fuzz/guest.h"

namespace mayfly::fuzz {
namespace {

using devices::virtio::Vsock;
using devices::virtio::VsockHeader;

/// There are few ports, so that packets often belong to a connection.
constexpr std::uint32_t kPorts = 3;

/// The host's side of the connections, by the guest's port.
struct Host {
  base::Fd open(std::uint32_t port) {
    auto ends = base::make_socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
    const int size = 1;
    ::setsockopt(ends.second.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
    streams[port] = std::move(ends.first);
    return std::move(ends.second);
  }

  void act(Input& input, Vsock& vsock) {
    const auto port = static_cast<std::uint32_t>(input.below(kPorts));
    static std::array<char, 32768> buffer;
    switch (input.below(6)) {
      case 0:
        return vsock.connect(port, open(port), [&](std::uint32_t host_port) {
          ports[port] = host_port;
          return input.bytes(2);
        });
      case 1:
        ::shutdown(streams[port].get(), static_cast<int>(input.below(3)));
        return;
      case 2:
        streams[port] = {};
        return;
      case 3:
        std::ignore = ::read(streams[port].get(), buffer.data(), buffer.size());
        return;
      default:
        std::ignore = ::write(streams[port].get(), buffer.data(), input.below(1000));
    }
  }

  std::array<base::Fd, kPorts> streams;
  std::array<std::uint32_t, kPorts> ports = {0, 1, 2};
};

std::string packet(Input& input, const Host& host) {
  const auto port = static_cast<std::uint32_t>(input.below(kPorts));
  VsockHeader header{.src_cid = 3,
                     .dst_cid = 2,
                     .src_port = port,
                     .dst_port = host.ports[port],
                     .type = VIRTIO_VSOCK_TYPE_STREAM,
                     .op = static_cast<std::uint16_t>(input.below(9)),
                     .buf_alloc = static_cast<std::uint32_t>(input.mostly(1500))};
  if (header.op == VIRTIO_VSOCK_OP_RW) {
    header.len = input.below(256) * (input.flag() ? 300 : 1);
  } else if (header.op == VIRTIO_VSOCK_OP_SHUTDOWN) {
    header.flags = input.below(8);
  } else if (header.op == VIRTIO_VSOCK_OP_CREDIT_UPDATE) {
    header.fwd_cnt = input.mostly_below(4096);
  }
  std::string bytes = tests::text_of(header);
  input.damage(bytes);
  return bytes + std::string(header.len, 'g');
}

}  // namespace

void fuzz(Input& input) {
  Host host;
  devices::EventLoop loop;
  Guest guest(loop, input);
  Vsock* vsock = nullptr;
  const auto plug = [&] {
    vsock = &guest.driver().plug<Vsock>(
        3, [&](std::uint32_t port) { return port < 2 ? host.open(port) : base::Fd(); });
  };
  guest.play(plug, [&] {
    const std::uint64_t choice = input.below(16);
    if (choice < 6) {
      guest.submit(1, packet(input, host), 0);
    } else if (choice < 11) {
      guest.submit(0, "", input.mostly(500) % 8192);
    } else if (choice < 12) {
      guest.submit(2, "", input.mostly(4) % 8);
    } else {
      host.act(input, *vsock);
    }
    guest.run();
  });
}

}  // namespace mayfly::fuzz
