// virtio-rng (virtio 1.2, section 5.4).
#pragma once

#include "base/units.h"
#include "devices/virtio/device.h"

namespace mayfly::devices::virtio {

class Entropy final : public Device {
 public:
  static constexpr std::size_t kMaxBytesPerRequest = 4 * base::kKiB;

  explicit Entropy(EventLoop& loop);

 private:
  void serve() override;
  Counters counters() const override { return {{"bytes", bytes_}}; }

  std::uint64_t bytes_ = 0;
};

}  // namespace mayfly::devices::virtio
