#include "devices/virtio/entropy.h"
#include "fuzz/guest.h"

namespace mayfly::fuzz {

void fuzz(Input& input) {
  devices::EventLoop loop;
  Guest guest(loop, input);
  guest.play([&] { guest.driver().plug<devices::virtio::Entropy>(); },
             [&] { guest.submit(0, input.bytes(2), input.below(8192)); });
}

}  // namespace mayfly::fuzz
