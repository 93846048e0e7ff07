// virtio-net (virtio 1.2, section 5.1), on a tap.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "base/mapping.h"
#include "devices/virtio/chain_batch.h"
#include "devices/virtio/device.h"
#include "devices/virtio/net_header.h"

namespace mayfly::devices::virtio {

using MacAddress = std::array<std::uint8_t, 6>;

class Net final : public Device {
 public:
  /// `tap` was set up with IFF_TAP | IFF_NO_PI | IFF_VNET_HDR, or is a datagram socket that carries
  /// the same frames. With none, the guest's frames are dropped. With no `mac` the guest picks one.
  /// A restore brings back the saved address.
  Net(EventLoop& loop, base::Fd tap, std::optional<MacAddress> mac = std::nullopt);

  /// Carries on with another tap.
  void replace_tap(base::Fd tap);

  /// Until replace_tap(), the guest's frames wait. The first has `ask` run, on the loop.
  void await_tap(std::function<void()> ask) { ask_for_tap_ = std::move(ask); }

 private:
  std::uint64_t features() const override;
  std::vector<std::byte> config() const override;
  void start() override;
  void serve() override;
  void reset() override;
  State save() const override;
  void restore(const base::Value& state) override;
  Counters counters() const override;

  void transmit();
  void receive(bool tap_may_hold_more);
  bool read_frame();
  ssize_t read_from_tap();
  bool guest_accepts(const NetHeader& header) const;
  bool deliver_frame();
  void write_frame(NetHeader header);

  base::Fd tap_;
  std::optional<Watch> watch_;
  bool tap_is_gone_ = false;
  std::function<void()> ask_for_tap_;
  bool has_asked_ = false;
  std::optional<MacAddress> mac_;
  base::Mapping buffer_;
  /// The part of `buffer_` that waits for the guest to offer room.
  std::span<std::byte> frame_;
  /// The frame's payload up to this offset went straight to the guest, and is not in `buffer_`.
  std::size_t hole_end_ = 0;
  ChainBatch room_;
  std::vector<iovec> iovecs_;

  struct Traffic {
    std::uint64_t frames = 0;
    std::uint64_t bytes = 0;
    std::uint64_t dropped = 0;
  };
  Traffic received_;
  Traffic sent_;
};

}  // namespace mayfly::devices::virtio
