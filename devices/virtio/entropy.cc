#include "devices/virtio/entropy.h"

#include <linux/virtio_ids.h>

#include "base/random.h"

namespace mayfly::devices::virtio {

Entropy::Entropy(EventLoop& loop) : Device(loop, VIRTIO_ID_RNG, 1) {}

void Entropy::serve() {
  while (auto request = queue(0).pop()) {
    for (const std::span<std::byte> buffer : request->writer().take(kMaxBytesPerRequest)) {
      base::fill_random(buffer);
      bytes_ += buffer.size();
    }
    queue(0).complete(std::move(*request));
  }
}

}  // namespace mayfly::devices::virtio
