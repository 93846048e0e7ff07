#include "devices/virtio/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

#include <algorithm>

namespace mayfly::devices::virtio {

Balloon::Balloon(EventLoop& loop, Discard discard)
    : Device(loop, VIRTIO_ID_BALLOON, kReportQueue + 1), discard_(std::move(discard)) {}

/// Without VIRTIO_BALLOON_F_PAGE_POISON, the device may change a reported page. A guest that needs
/// its free pages to keep a pattern therefore declines to report them.
std::uint64_t Balloon::features() const { return feature(VIRTIO_BALLOON_F_REPORTING); }

std::vector<std::byte> Balloon::config() const {
  return std::vector<std::byte>(sizeof(virtio_balloon_config));
}

void Balloon::serve() {
  // The target is always zero pages. A driver that inflates the balloon anyway is only answered.
  for (std::size_t index = 0; index < kReportQueue; ++index) {
    while (auto request = queue(index).pop()) {
      queue(index).complete(std::move(*request));
    }
  }
  if (negotiated(VIRTIO_BALLOON_F_REPORTING)) {
    serve_reports();
  }
}

void Balloon::serve_reports() {
  Queue& reports = queue(kReportQueue);
  unsigned pieces = 0;
  while (auto report = reports.pop()) {
    // This is a copy, so that the driver is not told that any bytes were written.
    Writer pages = report->writer();
    pages.skip(bytes_done_);
    while (pages.remaining() > 0 && pieces++ < kPiecesPerWakeUp) {
      const auto [start, size] = pages.current();
      const std::size_t piece = std::min(size, kMaxPieceBytes - start.value % kMaxPieceBytes);
      discard_(start, piece);
      bytes_done_ += pages.skip(piece);
      bytes_reported_ += piece;
    }
    if (pages.remaining() > 0) {
      reports.put_back();
      // A queue that has used up its budget is served again when the others have had their turn.
      while (reports.spend()) {
      }
      return;
    }
    bytes_done_ = 0;
    ++reports_;
    reports.complete(std::move(*report));
  }
}

Counters Balloon::counters() const {
  return {{"reports", reports_}, {"bytes_reported", bytes_reported_}};
}

}  // namespace mayfly::devices::virtio
