#include <unistd.h>

#include <tuple>

#include "devices/virtio/net.h"
#include "fuzz/guest.h"

namespace mayfly::fuzz {

using devices::virtio::Net;
using devices::virtio::NetHeader;

void fuzz(Input& input) {
  devices::EventLoop loop;
  Guest guest(loop, input);
  base::Fd wire;
  Net* net = nullptr;
  const auto new_tap = [&] {
    auto ends = base::make_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK);
    wire = std::move(ends.first);
    return std::move(ends.second);
  };
  const auto frame = [&] {
    const NetHeader header{.flags = static_cast<std::uint8_t>(input.mostly(0)),
                           .segmentation = static_cast<NetHeader::Segmentation>(input.mostly(0))};
    std::string bytes = tests::text_of(header);
    bytes.resize(input.below(input.one_in(4) ? 80'000 : 256));
    return bytes;
  };
  const auto plug = [&] {
    net = &guest.driver().plug<Net>(new_tap(), devices::virtio::MacAddress{6, 0, 0, 0, 0, 1});
  };
  guest.play(plug, [&] {
    const std::uint64_t choice = input.below(16);
    if (choice < 6) {
      guest.submit(0, "", input.below(input.one_in(4) ? 70'000 : 256));
    } else if (choice < 9) {
      guest.submit(1, frame(), 0);
    } else if (choice < 13) {
      const std::string bytes = frame();
      std::ignore = ::write(wire.get(), bytes.data(), bytes.size());
    } else if (choice < 15) {
      char first = 0;
      std::ignore = ::read(wire.get(), &first, 1);
    } else {
      net->replace_tap(new_tap());
    }
  });
}

}  // namespace mayfly::fuzz
