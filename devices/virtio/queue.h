// A split virtqueue, from the device's side (virtio 1.2, section 2.7).
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/guest_memory.h"
#include "devices/virtio/chain.h"

namespace mayfly::devices::virtio {

/// Also the most buffers that a chain may have.
inline constexpr std::uint16_t kMaxQueueSize = 256;

/// The units of work that a queue gets per wake-up. One job may need every chain of a queue.
inline constexpr unsigned kWorkBudget = kMaxQueueSize;

struct QueueLayout {
  std::uint32_t size = kMaxQueueSize;
  base::GuestAddress descriptors;
  base::GuestAddress available;
  base::GuestAddress used;
};

class Queue {
 public:
  /// A queue that the driver has not set up. It is always empty.
  Queue() = default;

  /// Takes up a queue at `position`. A layout that is misaligned or leaves RAM gives a broken one.
  Queue(base::GuestMemory& memory, const QueueLayout& layout, std::uint64_t features,
        std::uint16_t position = 0);

  /// The next chain, for one unit of work. There is none if the queue is broken, out of budget, or
  /// empty, in which case the driver is asked to notify when that changes.
  std::optional<Chain> pop();

  /// The same, but it adds the chain's buffers to those of the cursors, and returns its head.
  std::optional<std::uint16_t> pop_into(Reader& reader, Writer& writer);

  /// Undoes the last pops, whose chains were not completed.
  void put_back(std::size_t count = 1) { next_available_ -= count; }

  /// Gives a chain back, with as many bytes as its writer moved over. The driver sees it at the
  /// next publish(), together with the others.
  void complete(Chain&& chain) { complete(chain.head(), chain.writer().consumed()); }
  void complete(std::uint16_t head, std::uint32_t written);

  /// Returns whether the driver wants an interrupt for what was completed.
  [[nodiscard]] bool publish();

  /// How many chains the driver has ever offered, modulo 2^16. Asks it to notify at the next.
  std::uint16_t watch_offers();

  /// Takes a unit of work from the budget, if any is left.
  [[nodiscard]] bool spend();
  void renew_budget();
  bool was_cut_short() const { return cut_short_; }

  /// For a driver that broke the protocol. The device will need a reset.
  void mark_broken() { broken_ = true; }
  bool broken() const { return broken_; }

  std::uint16_t size() const { return static_cast<std::uint16_t>(layout_.size); }

  /// How many chains were ever completed, modulo 2^16: all of the state of a drained queue.
  std::uint16_t position() const { return next_used_; }

 private:
  bool usable() const { return memory_ != nullptr && !broken_; }
  bool copy_chain(std::uint16_t head, Reader& reader, Writer& writer) const;
  std::uint16_t ask_for_notification(std::uint16_t offered);
  std::uint16_t slot_of(std::uint16_t position) const { return position & (layout_.size - 1); }
  void store_in_used(std::size_t offset, std::uint16_t value);

  base::GuestMemory* memory_ = nullptr;
  QueueLayout layout_;
  std::span<const std::byte> descriptors_;
  std::span<const std::byte> available_;
  std::span<const std::byte> used_;
  /// The used ring again, from the first completion until it is published.
  std::span<std::byte> completing_;
  bool event_index_ = false;
  bool indirect_ = false;
  /// The driver's index when it was last read, which is only once its chains have been taken.
  std::uint16_t offered_ = 0;
  std::uint16_t next_available_ = 0;
  std::uint16_t next_used_ = 0;
  std::uint16_t published_ = 0;
  unsigned budget_ = kWorkBudget;
  bool cut_short_ = false;
  bool broken_ = false;
};

}  // namespace mayfly::devices::virtio
