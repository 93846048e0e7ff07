// The parts of <linux/virtio_net.h> that we use. That header is not valid C++.
#pragma once

#include <cstdint>

namespace mayfly::devices::virtio {

enum NetFeature : std::uint8_t {
  kNetChecksum = 0,
  kNetGuestChecksum = 1,
  kNetMac = 5,
  kNetGuestTso4 = 7,
  kNetGuestTso6 = 8,
  kNetHostTso4 = 11,
  kNetHostTso6 = 12,
  kNetMergedBuffers = 15,
};

/// Comes before each frame, both in the queues and on the tap.
struct NetHeader {
  static constexpr std::uint8_t kNeedsChecksum = 1;
  enum Segmentation : std::uint8_t { kNone = 0, kTcp4 = 1, kTcp6 = 4 };

  std::uint8_t flags = 0;
  Segmentation segmentation = kNone;
  std::uint16_t header_size = 0;
  std::uint16_t segment_size = 0;
  std::uint16_t checksum_start = 0;
  std::uint16_t checksum_offset = 0;
  std::uint16_t buffer_count = 0;
};

static_assert(sizeof(NetHeader) == 12);

}  // namespace mayfly::devices::virtio
