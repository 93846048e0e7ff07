// virtio-blk (virtio 1.2, section 5.2), over a layered disk.
//
// A write for which the host's disk has no room is held, and tried again until there is. An error
// would lose data that the guest has long since reported as written, and abort its journal.
#pragma once

#include <functional>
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

  /// Runs on the loop when writes begin to be held, and when the last of them is done.
  void on_disk_full(std::function<void(bool is_full)> report) { report_ = std::move(report); }

 private:
  /// A request has one operation under way at a time, however many layers it crosses.
  struct Request {
    Chain chain;
    std::uint64_t offset = 0;
    std::uint64_t remaining = 0;
    bool needs_sync = false;
    DiskIo::Operation operation;
    std::optional<std::int64_t> result;
    /// From a write that found no room until one that did.
    bool is_held = false;
    /// It has no operation under way.
    bool awaits_retry = false;
  };

  std::uint64_t features() const override;
  std::vector<std::byte> config() const override;
  void serve() override;
  void drain() override;
  void reset() override;
  State save() const override;
  void restore(const base::Value& state) override;
  Counters counters() const override;

  /// These three return the request's status once it has one.
  std::optional<std::uint8_t> begin(Request& request, std::uint32_t type, std::uint64_t sector);
  std::optional<std::uint8_t> start_operation(Request& request);
  std::optional<std::uint8_t> take_result(Request& request);

  void accept(Chain&& chain);
  bool advance(bool within_budget);
  void finish(Chain&& chain, std::uint8_t status);
  void retry_held();
  void attend_to_held();

  DiskIo& io_;
  snapshot::Disk disk_;
  std::string id_;
  std::list<Request> in_flight_;

  Task retry_timer_;
  enum class Retry : std::uint8_t { kNone, kScheduled, kDue } retry_ = Retry::kNone;
  std::function<void(bool)> report_;
  /// Nothing if the next serve() is to report in any case.
  std::optional<bool> reported_full_ = false;

  std::uint64_t requests_ = 0;
  std::uint64_t failures_ = 0;
  std::uint64_t flushes_ = 0;
  std::uint64_t bytes_read_ = 0;
  std::uint64_t bytes_written_ = 0;
};

}  // namespace mayfly::devices::virtio
