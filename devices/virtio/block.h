// virtio-blk (virtio 1.2, section 5.2), over a layered disk.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "base/units.h"
#include "devices/disk_io.h"
#include "devices/virtio/device.h"
#include "snapshot/disk.h"

namespace mayfly::devices::virtio {

class Block final : public Device {
 public:
  static constexpr std::size_t kMaxRequestsInFlight = 64;
  static constexpr std::uint64_t kMaxRequestBytes = 16 * base::kMiB;

  /// The guest sees the first 20 bytes of `id` as the drive's serial number.
  Block(EventLoop& loop, DiskIo& io, snapshot::Disk disk, std::string id);
  ~Block() override;

  /// To be sealed while the device is paused.
  snapshot::Disk& disk() { return disk_; }

 private:
  /// A request has one operation under way at a time, however many layers it crosses.
  struct Request {
    Chain chain;
    std::uint64_t offset = 0;
    std::uint64_t remaining = 0;
    bool needs_sync = false;
    DiskIo::Operation operation;
    std::optional<std::int64_t> result;
  };

  std::uint64_t features() const override;
  std::vector<std::byte> config() const override;
  void serve() override;
  void drain() override;
  State save() const override;
  void restore(const base::Value& state) override;
  Counters counters() const override;

  /// These three return the request's status once it has one.
  std::optional<std::uint8_t> begin(Request& request, std::uint32_t type, std::uint64_t sector);
  std::optional<std::uint8_t> start_operation(Request& request);
  std::optional<std::uint8_t> take_result(Request& request);

  void accept(Chain chain);
  bool advance(bool within_budget);
  void finish(Chain chain, std::uint8_t status);

  DiskIo& io_;
  snapshot::Disk disk_;
  std::string id_;
  std::list<Request> in_flight_;

  std::uint64_t requests_ = 0;
  std::uint64_t failures_ = 0;
  std::uint64_t flushes_ = 0;
  std::uint64_t bytes_read_ = 0;
  std::uint64_t bytes_written_ = 0;
};

}  // namespace mayfly::devices::virtio
