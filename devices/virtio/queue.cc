#include "devices/virtio/queue.h"

// The legacy part of this header is not valid C++.
#define VIRTIO_RING_NO_LEGACY
#include <linux/virtio_ring.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <limits>

namespace mayfly::devices::virtio {
namespace {

using base::GuestAddress;

static_assert(std::endian::native == std::endian::little, "virtio's fields are used as they are");

// Each ring is its flags, its index, its entries, and the other side's event index.
constexpr std::uint64_t kIndexOffset = 2;
constexpr std::uint64_t kEntriesOffset = 4;

GuestAddress available_entry(const QueueLayout& layout, std::uint64_t slot) {
  return layout.available + kEntriesOffset + slot * sizeof(std::uint16_t);
}

GuestAddress used_entry(const QueueLayout& layout, std::uint64_t slot) {
  return layout.used + kEntriesOffset + slot * sizeof(vring_used_elem);
}

GuestAddress used_event(const QueueLayout& layout) { return available_entry(layout, layout.size); }
GuestAddress available_event(const QueueLayout& layout) { return used_entry(layout, layout.size); }

bool is_sound(const QueueLayout& layout, const base::GuestMemory& memory) {
  const auto fits = [&](GuestAddress start, std::uint64_t alignment, GuestAddress end) {
    return start.value % alignment == 0 && memory.slice(start, end.value - start.value);
  };
  return std::has_single_bit(layout.size) && layout.size <= kMaxQueueSize &&
         fits(layout.descriptors, VRING_DESC_ALIGN_SIZE,
              layout.descriptors + layout.size * sizeof(vring_desc)) &&
         fits(layout.available, VRING_AVAIL_ALIGN_SIZE, used_event(layout) + 2) &&
         fits(layout.used, VRING_USED_ALIGN_SIZE, available_event(layout) + 2);
}

/// The driver may be writing it now, so the compiler must not be free to read it twice.
vring_desc copy_descriptor(std::span<const std::byte> table, std::size_t index) {
  vring_desc descriptor{};
  std::memcpy(&descriptor, &table[index * sizeof(descriptor)], sizeof(descriptor));
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return descriptor;
}

}  // namespace

Queue::Queue(base::GuestMemory& memory, const QueueLayout& layout, std::uint64_t features,
             std::uint16_t position)
    : memory_(&memory),
      layout_(layout),
      event_index_((features >> VIRTIO_RING_F_EVENT_IDX & 1) != 0),
      indirect_((features >> VIRTIO_RING_F_INDIRECT_DESC & 1) != 0),
      offered_(position),
      next_available_(position),
      next_used_(position),
      published_(position),
      broken_(!is_sound(layout, memory)) {}

std::optional<Chain> Queue::pop() {
  if (!usable()) {
    return std::nullopt;
  }
  if (offered_ == next_available_) {
    offered_ = load(layout_.available + kIndexOffset);
  }
  if (offered_ == next_available_) {
    offered_ = ask_for_notification(offered_);
  }
  if (offered_ == next_available_ || !spend()) {
    return std::nullopt;
  }
  std::optional<Chain> chain;
  if (static_cast<std::uint16_t>(offered_ - next_available_) <= layout_.size) {
    chain = copy_chain(load(available_entry(layout_, next_available_++ % layout_.size)));
  }
  broken_ = !chain;
  return chain;
}

std::optional<Chain> Queue::copy_chain(std::uint16_t head) const {
  Chain chain(*memory_, head);
  auto table = memory_->slice(layout_.descriptors, layout_.size * sizeof(vring_desc));
  bool may_go_indirect = indirect_;
  bool writing = false;
  std::size_t index = head;

  // A chain that loops runs into the limit.
  for (unsigned buffers = 0; buffers < kMaxQueueSize;) {
    if (!table || index >= table->size() / sizeof(vring_desc)) {
      return std::nullopt;
    }
    const vring_desc descriptor = copy_descriptor(*table, index);
    const bool has_next = (descriptor.flags & VRING_DESC_F_NEXT) != 0;
    if ((descriptor.flags & VRING_DESC_F_INDIRECT) != 0) {
      if (!may_go_indirect || has_next || descriptor.len % sizeof(vring_desc) != 0) {
        return std::nullopt;
      }
      table = memory_->slice({descriptor.addr}, descriptor.len);
      may_go_indirect = false;
      index = 0;
      continue;
    }

    const bool writable = (descriptor.flags & VRING_DESC_F_WRITE) != 0;
    Cursor& side = writable ? static_cast<Cursor&>(chain.writer()) : chain.reader();
    if ((writing && !writable) || !side.append({descriptor.addr}, descriptor.len) ||
        side.remaining() > std::numeric_limits<std::uint32_t>::max()) {
      return std::nullopt;
    }
    if (!has_next) {
      return chain;
    }
    writing = writable;
    index = descriptor.next;
    ++buffers;
  }
  return std::nullopt;
}

void Queue::complete(Chain chain) {
  const vring_used_elem entry{.id = chain.head(),
                              .len = static_cast<std::uint32_t>(chain.writer().consumed())};
  const GuestAddress place = used_entry(layout_, next_used_++ % layout_.size);
  std::memcpy(memory_->writable_slice(place, sizeof(entry))->data(), &entry, sizeof(entry));
}

bool Queue::publish() {
  const std::uint16_t before = std::exchange(published_, next_used_);
  if (before == next_used_) {
    return false;
  }
  store(layout_.used + kIndexOffset, next_used_);
  if (!event_index_) {
    return (load(layout_.available) & VRING_AVAIL_F_NO_INTERRUPT) == 0;
  }
  return vring_need_event(load(used_event(layout_)), next_used_, before) != 0;
}

std::uint16_t Queue::watch_offers() {
  if (!usable()) {
    return next_available_;
  }
  std::uint16_t offered = load(layout_.available + kIndexOffset);
  for (std::uint16_t now = 0; (now = ask_for_notification(offered)) != offered && spend();) {
    offered = now;
  }
  return offered;
}

/// Returns the index as it is afterwards: the driver may have moved it before it saw our wish.
std::uint16_t Queue::ask_for_notification(std::uint16_t offered) {
  // Writing the same value again would copy a page that is shared with the snapshot.
  if (event_index_ && load(available_event(layout_)) != offered) {
    store(available_event(layout_), offered);
  }
  return load(layout_.available + kIndexOffset);
}

bool Queue::spend() {
  if (budget_ == 0) {
    cut_short_ = true;
    return false;
  }
  --budget_;
  return true;
}

void Queue::renew_budget() {
  budget_ = kWorkBudget;
  cut_short_ = false;
}

// Each side stores an index and then loads the other's, which takes sequential consistency.
std::uint16_t Queue::load(GuestAddress address) const {
  const std::byte* place = memory_->slice(address, sizeof(std::uint16_t))->data();
  return std::atomic_ref(*reinterpret_cast<std::uint16_t*>(const_cast<std::byte*>(place))).load();
}

void Queue::store(GuestAddress address, std::uint16_t value) {
  std::byte* place = memory_->writable_slice(address, sizeof(value))->data();
  std::atomic_ref(*reinterpret_cast<std::uint16_t*>(place)).store(value);
}

}  // namespace mayfly::devices::virtio
