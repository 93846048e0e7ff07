// The virtio-mmio transport, version 2 (virtio 1.2, section 4.2): a device as the VMM sees it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/guest_memory.h"
#include "base/json.h"
#include "devices/counters.h"
#include "devices/event.h"
#include "devices/event_loop.h"
#include "devices/virtio/device.h"

namespace mayfly::devices::virtio {

/// It starts paused. To boot, resume(); to run a snapshot, restore() and then resume().
class MmioTransport {
 public:
  static constexpr std::uint64_t kWindowSize = 0x1000;
  /// The driver notifies by writing a queue's index here, as four bytes.
  static constexpr std::uint64_t kNotifyOffset = 0x50;

  /// `interrupt` pulses the device's line, from any thread. It may be called until the end.
  MmioTransport(base::GuestMemory& memory, std::unique_ptr<Device> device, Handler interrupt);
  ~MmioTransport();

  /// An access by the guest. Any thread. One that makes no sense reads zeros and writes nothing.
  void read(std::uint64_t offset, std::span<std::byte> data);
  void write(std::uint64_t offset, std::span<const std::byte> data);

  /// For one ioeventfd at kNotifyOffset that matches any value: a wake-up looks at every queue, and
  /// each registration waits for a grace period. Without an ioeventfd, write() does the job.
  const base::Fd& notification() const { return notification_.fd(); }

  /// Finishes what is in flight, which may raise an interrupt. From then on the device touches
  /// neither guest memory nor its interrupt. Stop the vCPUs first.
  void pause();

  /// Looks at every queue, and may raise an interrupt, so KVM's state has to be in place.
  void resume();

  /// Runs `change` while the device has nothing in flight, and has the driver read its
  /// configuration again.
  void reconfigure(Handler change);

  /// Both need a paused device, and restore() a new one. It touches no guest memory, and throws
  /// kInvalid for a state that is malformed or that belongs to a different device.
  base::Json save() const;
  void restore(const base::Value& state);

  Counters counters() const;

 private:
  /// What the driver has said of a queue.
  struct QueueSetup {
    QueueLayout layout;
    bool ready = false;
  };

  std::uint64_t offered_features() const;
  bool features_are_acceptable() const;
  bool driver_is_ready() const;
  std::uint32_t read_register(std::uint64_t offset) const;
  void write_register(std::uint64_t offset, std::uint32_t value);
  void write_queue_register(std::uint64_t offset, std::uint32_t value);
  void write_status(std::uint32_t status);
  void activate_queue(std::size_t index, std::uint16_t position);
  void reset();

  void await_notification();
  void serve();
  void publish();
  void report_completions();
  void report_late();
  void demand_reset();
  void raise(std::uint32_t reason);

  base::GuestMemory& memory_;
  std::unique_ptr<Device> device_;
  std::vector<QueueSetup> setups_;
  Event notification_;
  Watch watch_;
  Handler interrupt_;
  /// Outside the lock, so that a guest's interrupt handler never waits for the loop.
  std::atomic<std::uint32_t> interrupt_status_ = 0;

  std::uint32_t status_ = 0;
  std::uint32_t device_features_select_ = 0;
  std::uint32_t driver_features_select_ = 0;
  std::uint32_t queue_select_ = 0;
  std::uint64_t driver_features_ = 0;

  bool paused_ = true;
  bool started_ = false;
  bool owes_interrupt_ = false;

  // For Device::unhurried_queue().
  bool has_unreported_ = false;
  bool is_report_scheduled_ = false;
  std::uint16_t reported_position_ = 0;
  Task late_report_{device_->loop_, [this] { report_late(); }};

  std::uint64_t notifications_ = 0;
  std::uint64_t interrupts_ = 0;
  std::uint64_t protocol_errors_ = 0;
};

}  // namespace mayfly::devices::virtio
