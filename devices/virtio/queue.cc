#include "devices/virtio/queue.h"

// The legacy part of this header is not valid C++.
#define VIRTIO_RING_NO_LEGACY
#include <linux/virtio_ring.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

namespace mayfly::devices::virtio {
namespace {

static_assert(std::endian::native == std::endian::little, "virtio's fields are used as they are");

// Each ring is its flags, its index, its entries, and the other side's event index.
constexpr std::size_t kIndexOffset = 2;
constexpr std::size_t kEntriesOffset = 4;

std::size_t available_entry(std::size_t slot) {
  return kEntriesOffset + slot * sizeof(std::uint16_t);
}

std::size_t used_entry(std::size_t slot) { return kEntriesOffset + slot * sizeof(vring_used_elem); }

std::size_t used_event(const QueueLayout& layout) { return available_entry(layout.size); }
std::size_t available_event(const QueueLayout& layout) { return used_entry(layout.size); }

// Each side stores an index and then loads the other's, which takes sequential consistency.
std::uint16_t load(std::span<const std::byte> ring, std::size_t offset) {
  const std::byte* place = ring.subspan(offset, sizeof(std::uint16_t)).data();
  return std::atomic_ref(*reinterpret_cast<std::uint16_t*>(const_cast<std::byte*>(place))).load();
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
      published_(position) {
  broken_ = !std::has_single_bit(layout.size) || layout.size > kMaxQueueSize;
  const auto find = [&](base::GuestAddress start, std::uint64_t alignment, std::size_t size) {
    const auto part = memory.slice(start, size);
    broken_ |= !part || start.value % alignment != 0;
    return part.value_or(std::span<const std::byte>());
  };
  descriptors_ = find(layout.descriptors, VRING_DESC_ALIGN_SIZE, layout.size * sizeof(vring_desc));
  available_ = find(layout.available, VRING_AVAIL_ALIGN_SIZE, used_event(layout) + 2);
  used_ = find(layout.used, VRING_USED_ALIGN_SIZE, available_event(layout) + 2);
}

std::optional<Chain> Queue::pop() {
  std::optional<Chain> chain(std::in_place);
  if (const auto head = pop_into(chain->reader_, chain->writer_)) {
    chain->head_ = *head;
  } else {
    chain.reset();
  }
  return chain;
}

std::optional<std::uint16_t> Queue::pop_into(Reader& reader, Writer& writer) {
  if (!usable()) {
    return std::nullopt;
  }
  if (offered_ == next_available_) {
    offered_ = load(available_, kIndexOffset);
  }
  if (offered_ == next_available_) {
    offered_ = ask_for_notification(offered_);
  }
  if (offered_ == next_available_ || !spend()) {
    return std::nullopt;
  }
  if (static_cast<std::uint16_t>(offered_ - next_available_) <= layout_.size) {
    const std::uint16_t head = load(available_, available_entry(slot_of(next_available_++)));
    if (copy_chain(head, reader, writer)) {
      return head;
    }
  }
  broken_ = true;
  return std::nullopt;
}

bool Queue::copy_chain(std::uint16_t head, Reader& reader, Writer& writer) const {
  std::optional table = descriptors_;
  bool may_go_indirect = indirect_;
  bool writing = false;
  std::size_t index = head;
  std::uint64_t size_of_side = 0;

  // A chain that loops runs into the limit.
  for (unsigned buffers = 0; buffers < kMaxQueueSize;) {
    if (!table || index >= table->size() / sizeof(vring_desc)) {
      return false;
    }
    const vring_desc descriptor = copy_descriptor(*table, index);
    const bool has_next = (descriptor.flags & VRING_DESC_F_NEXT) != 0;
    if ((descriptor.flags & VRING_DESC_F_INDIRECT) != 0) {
      if (!may_go_indirect || has_next || descriptor.len % sizeof(vring_desc) != 0) {
        return false;
      }
      table = memory_->slice({descriptor.addr}, descriptor.len);
      may_go_indirect = false;
      index = 0;
      continue;
    }

    const bool writable = (descriptor.flags & VRING_DESC_F_WRITE) != 0;
    Cursor& side = writable ? static_cast<Cursor&>(writer) : reader;
    size_of_side = (writable == writing ? size_of_side : 0) + descriptor.len;
    if ((writing && !writable) || size_of_side > std::numeric_limits<std::uint32_t>::max() ||
        !side.append(*memory_, {descriptor.addr}, descriptor.len)) {
      return false;
    }
    if (!has_next) {
      return true;
    }
    writing = writable;
    index = descriptor.next;
    ++buffers;
  }
  return false;
}

void Queue::complete(std::uint16_t head, std::uint32_t written) {
  if (completing_.empty()) {
    completing_ = *memory_->writable_slice(layout_.used, used_.size());
  }
  const vring_used_elem entry{.id = head, .len = written};
  const auto place = completing_.subspan(used_entry(slot_of(next_used_++)), sizeof(entry));
  std::memcpy(place.data(), &entry, sizeof(entry));
}

bool Queue::publish() {
  completing_ = {};
  const std::uint16_t before = std::exchange(published_, next_used_);
  if (before == next_used_) {
    return false;
  }
  store_in_used(kIndexOffset, next_used_);
  if (!event_index_) {
    return (load(available_, 0) & VRING_AVAIL_F_NO_INTERRUPT) == 0;
  }
  return vring_need_event(load(available_, used_event(layout_)), next_used_, before) != 0;
}

std::uint16_t Queue::watch_offers() {
  if (!usable()) {
    return next_available_;
  }
  std::uint16_t offered = load(available_, kIndexOffset);
  for (std::uint16_t now = 0; (now = ask_for_notification(offered)) != offered && spend();) {
    offered = now;
  }
  return offered;
}

/// Returns the index as it is afterwards: the driver may have moved it before it saw our wish.
std::uint16_t Queue::ask_for_notification(std::uint16_t offered) {
  // Writing the same value again would copy a page that is shared with the snapshot.
  if (event_index_ && load(used_, available_event(layout_)) != offered) {
    store_in_used(available_event(layout_), offered);
  }
  return load(available_, kIndexOffset);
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

void Queue::store_in_used(std::size_t offset, std::uint16_t value) {
  std::byte* place = memory_->writable_slice(layout_.used + offset, sizeof(value))->data();
  std::atomic_ref(*reinterpret_cast<std::uint16_t*>(place)).store(value);
}

}  // namespace mayfly::devices::virtio
