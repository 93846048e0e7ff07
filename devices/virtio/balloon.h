// virtio-balloon (virtio 1.2, section 5.5), only for free page reporting. The host never asks the
// guest for pages: the guest says which ones it has freed.
#pragma once

#include <functional>

#include "base/units.h"
#include "devices/virtio/device.h"

namespace mayfly::devices::virtio {

class Balloon final : public Device {
 public:
  /// Drivers number only the queues whose features were negotiated, so this one follows the
  /// inflate and deflate queues.
  static constexpr std::size_t kReportQueue = 2;

  /// The host takes time to free a page, and no other device is served meanwhile. So a report is
  /// dealt with in pieces, a few at each wake-up.
  static constexpr std::size_t kMaxPieceBytes = 4 * base::kMiB;
  static constexpr unsigned kPiecesPerWakeUp = 4;

  /// Is told of bytes in RAM whose content the guest no longer needs. It runs on the loop.
  using Discard = std::function<void(base::GuestAddress start, std::size_t size)>;

  Balloon(EventLoop& loop, Discard discard);

 private:
  std::uint64_t features() const override;
  std::vector<std::byte> config() const override;
  void serve() override;
  void reset() override { bytes_done_ = 0; }
  Counters counters() const override;

  void serve_reports();

  Discard discard_;
  /// Of the report at the head of the queue. It is not saved: the guest keeps off the pages until
  /// the report is complete, so a restored device can start on it again.
  std::size_t bytes_done_ = 0;
  std::uint64_t reports_ = 0;
  std::uint64_t bytes_reported_ = 0;
};

}  // namespace mayfly::devices::virtio
