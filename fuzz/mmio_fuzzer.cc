// The transport's registers, accessed in any order and at any width, and its saved state.
#include "devices/virtio/entropy.h"
#include "fuzz/guest.h"

namespace mayfly::fuzz {

void fuzz(Input& input) {
  devices::EventLoop loop;
  Guest guest(loop, input);
  const auto plug = [&] { guest.driver().plug<devices::virtio::Entropy>(); };
  guest.play(plug, [&] {
    const std::uint64_t offset = input.mostly(4 * input.below(0x48));
    std::uint64_t value = input.mostly_below(256);
    const auto data = base::writable_bytes_of(value).first(input.mostly(4) % 9);
    switch (input.below(4)) {
      case 0:
        return guest.submit(0, "", 8);
      case 1:
        return guest.driver().transport().read(offset, data);
      default:
        return guest.driver().transport().write(offset, data);
    }
  });
}

}  // namespace mayfly::fuzz
