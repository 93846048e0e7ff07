// What is special about one kind of virtio device. The transport does the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/json.h"
#include "devices/counters.h"
#include "devices/event_loop.h"
#include "devices/virtio/queue.h"

namespace mayfly::devices::virtio {

constexpr std::uint64_t feature(unsigned bit) { return std::uint64_t{1} << bit; }

/// It works only inside a transport, which calls the virtual functions with the device lock held.
class Device {
 public:
  using State = std::map<std::string, std::uint64_t>;

  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

 protected:
  /// `type` is one of VIRTIO_ID_*.
  Device(EventLoop& loop, std::uint32_t type, std::size_t queue_count)
      : loop_(loop), type_(type), queues_(queue_count) {}

  EventLoop& loop() const { return loop_; }
  Queue& queue(std::size_t index) { return queues_[index]; }
  bool negotiated(unsigned bit) const { return (negotiated_ & feature(bit)) != 0; }

  /// A handler for a Watch, which leads to serve() if the device is running.
  Handler waker() const { return wake_->handler(); }

  /// Has the loop do the same, unless serve() is under way. Needs the lock; any thread.
  void wake_soon() {
    if (!serving_) {
      wake_->schedule();
    }
  }

  template <typename T>
  static std::vector<std::byte> config_of(const T& value) {
    const auto bytes = base::bytes_of(value);
    return {bytes.begin(), bytes.end()};
  }

 private:
  friend class MmioTransport;

  /// The feature bits of this kind of device, and its configuration space. Any thread.
  virtual std::uint64_t features() const { return 0; }
  virtual std::vector<std::byte> config() const { return {}; }

  /// Comes before the first serve() with newly negotiated or restored features.
  virtual void start() {}

  /// Does whatever can be done without blocking, on every queue. All of it costs one interrupt.
  virtual void serve() = 0;

  /// A queue whose driver wants its buffers back, but is not waiting for them. The interrupt for a
  /// few of those is put off, in the hope that another one serves for both.
  virtual Queue* unhurried_queue() { return nullptr; }

  /// Completes every chain that the device has begun to work on. If it cannot, save() must refuse
  /// and reset() must drop the rest. Any thread.
  virtual void drain() {}

  /// Forgets the driver. Follows drain(); any thread.
  virtual void reset() {}

  virtual State save() const { return {}; }
  virtual void restore(const base::Value& /*state*/) {}
  virtual Counters counters() const = 0;

  EventLoop& loop_;
  std::uint32_t type_;
  std::vector<Queue> queues_;
  std::uint64_t negotiated_ = 0;
  std::optional<Task> wake_;
  bool serving_ = false;
};

}  // namespace mayfly::devices::virtio
