#include "devices/virtio/mmio.h"

#define VIRTIO_RING_NO_LEGACY
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#include <algorithm>
#include <cstring>

#include <nlohmann/json.hpp>

namespace mayfly::devices::virtio {
namespace {

constexpr std::uint32_t kMagic = 0x74726976;   // "virt"
constexpr std::uint32_t kVendor = 0x594c464d;  // "MFLY"
constexpr std::uint32_t kVersion = 2;

constexpr std::uint64_t kTransportFeatures = feature(VIRTIO_F_VERSION_1) |
                                             feature(VIRTIO_RING_F_EVENT_IDX) |
                                             feature(VIRTIO_RING_F_INDIRECT_DESC);

constexpr std::uint32_t kFeaturesOk = VIRTIO_CONFIG_S_FEATURES_OK;
constexpr std::uint32_t kDriverOk = VIRTIO_CONFIG_S_DRIVER_OK;
constexpr std::uint32_t kNeedsReset = VIRTIO_CONFIG_S_NEEDS_RESET;
constexpr std::uint32_t kFailed = VIRTIO_CONFIG_S_FAILED;
constexpr std::uint32_t kDriversStatusBits =
    VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER | kFeaturesOk | kDriverOk | kFailed;

static_assert(MmioTransport::kNotifyOffset == VIRTIO_MMIO_QUEUE_NOTIFY);

/// How long the interrupt for an unhurried queue is put off, and for how much of that queue.
constexpr std::chrono::milliseconds kLongestDelay(50);
constexpr int kUnreportedOneIn = 8;

void set_half(std::uint64_t& whole, bool high, std::uint32_t half) {
  const unsigned shift = high ? 32 : 0;
  whole = (whole & ~(std::uint64_t{0xffffffff} << shift)) | std::uint64_t{half} << shift;
}

}  // namespace

MmioTransport::MmioTransport(base::GuestMemory& memory, std::unique_ptr<Device> device,
                             Handler interrupt)
    : memory_(memory),
      device_(std::move(device)),
      setups_(device_->queues_.size()),
      watch_(device_->loop_, notification_.fd().get()),
      interrupt_(std::move(interrupt)) {
  device_->wake_.emplace(device_->loop_, [this] { serve(); });
  await_notification();
}

// The kernel may still be writing into guest memory.
MmioTransport::~MmioTransport() { pause(); }

void MmioTransport::read(std::uint64_t offset, std::span<std::byte> data) {
  std::ranges::fill(data, std::byte{});
  if (offset >= VIRTIO_MMIO_CONFIG) {
    const auto lock = device_->loop_.lock_devices();
    const std::vector<std::byte> config = device_->config();
    const auto rest =
        std::span(config).subspan(std::min(offset - VIRTIO_MMIO_CONFIG, config.size()));
    std::copy_n(rest.begin(), std::min(rest.size(), data.size()), data.begin());
  } else if (data.size() == sizeof(std::uint32_t)) {
    const std::uint32_t value =
        offset == VIRTIO_MMIO_INTERRUPT_STATUS ? interrupt_status_.load() : read_register(offset);
    std::memcpy(data.data(), &value, sizeof(value));
  }
}

void MmioTransport::write(std::uint64_t offset, std::span<const std::byte> data) {
  std::uint32_t value = 0;
  if (data.size() != sizeof(value)) {
    return;
  }
  std::memcpy(&value, data.data(), sizeof(value));
  if (offset == VIRTIO_MMIO_INTERRUPT_ACK) {
    interrupt_status_ &= ~value;
  } else if (offset == VIRTIO_MMIO_QUEUE_NOTIFY) {
    notification_.signal();
  } else {
    write_register(offset, value);
  }
}

std::uint64_t MmioTransport::offered_features() const {
  return kTransportFeatures | device_->features();
}

bool MmioTransport::features_are_acceptable() const {
  return (driver_features_ & ~offered_features()) == 0 &&
         (driver_features_ & feature(VIRTIO_F_VERSION_1)) != 0;
}

bool MmioTransport::driver_is_ready() const {
  return (status_ & (kFeaturesOk | kDriverOk | kNeedsReset | kFailed)) == (kFeaturesOk | kDriverOk);
}

std::uint32_t MmioTransport::read_register(std::uint64_t offset) const {
  const auto lock = device_->loop_.lock_devices();
  const bool queue_exists = queue_select_ < setups_.size();
  switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
      return kMagic;
    case VIRTIO_MMIO_VERSION:
      return kVersion;
    case VIRTIO_MMIO_DEVICE_ID:
      return device_->type_;
    case VIRTIO_MMIO_VENDOR_ID:
      return kVendor;
    case VIRTIO_MMIO_DEVICE_FEATURES:
      return device_features_select_ < 2 ? offered_features() >> (32 * device_features_select_) : 0;
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
      return queue_exists ? kMaxQueueSize : 0;
    case VIRTIO_MMIO_QUEUE_READY:
      return queue_exists && setups_[queue_select_].ready ? 1 : 0;
    case VIRTIO_MMIO_STATUS:
      return status_;
    case VIRTIO_MMIO_SHM_LEN_LOW:
    case VIRTIO_MMIO_SHM_LEN_HIGH:
    case VIRTIO_MMIO_SHM_BASE_LOW:
    case VIRTIO_MMIO_SHM_BASE_HIGH:
      return ~0U;  // There is no such region.
    default:
      return 0;
  }
}

void MmioTransport::write_register(std::uint64_t offset, std::uint32_t value) {
  const auto lock = device_->loop_.lock_devices();
  switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
      device_features_select_ = value;
      break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
      driver_features_select_ = value;
      break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
      if ((status_ & kFeaturesOk) == 0 && driver_features_select_ < 2) {
        set_half(driver_features_, driver_features_select_ == 1, value);
      }
      break;
    case VIRTIO_MMIO_QUEUE_SEL:
      queue_select_ = value;
      break;
    case VIRTIO_MMIO_STATUS:
      write_status(value);
      break;
    default:
      write_queue_register(offset, value);
  }
}

void MmioTransport::write_queue_register(std::uint64_t offset, std::uint32_t value) {
  // Once the device is live, its queues stay as they are until it is reset.
  if (queue_select_ >= setups_.size() || (status_ & kDriverOk) != 0) {
    return;
  }
  auto& [layout, ready] = setups_[queue_select_];
  const bool high = offset % 8 != 0;
  switch (offset) {
    case VIRTIO_MMIO_QUEUE_READY:
      ready = value == 1;
      break;
    case VIRTIO_MMIO_QUEUE_NUM:
      layout.size = value;
      break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
      set_half(layout.descriptors.value, high, value);
      break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
      set_half(layout.available.value, high, value);
      break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
      set_half(layout.used.value, high, value);
      break;
    default:
      break;
  }
}

void MmioTransport::write_status(std::uint32_t status) {
  if (status == 0) {
    reset();
    return;
  }
  // Only a reset clears a bit.
  std::uint32_t added = status & kDriversStatusBits & ~status_;
  if (!features_are_acceptable()) {
    added &= ~kFeaturesOk;
  }
  status_ |= added;
  if ((added & kDriverOk) == 0) {
    return;
  }
  if ((status_ & kFeaturesOk) == 0) {
    demand_reset();
    return;
  }
  for (std::size_t index = 0; index < setups_.size(); ++index) {
    activate_queue(index, 0);
  }
  device_->wake_soon();
}

void MmioTransport::activate_queue(std::size_t index, std::uint16_t position) {
  if (setups_[index].ready) {
    device_->queues_[index] = Queue(memory_, setups_[index].layout, driver_features_, position);
  }
}

void MmioTransport::reset() {
  // The driver is free to reuse its buffers as soon as this write returns.
  device_->drain();
  device_->reset();
  std::ranges::fill(device_->queues_, Queue());
  std::ranges::fill(setups_, QueueSetup());
  interrupt_status_ = 0;
  status_ = device_features_select_ = driver_features_select_ = queue_select_ = 0;
  driver_features_ = 0;
  started_ = has_unreported_ = false;
}

void MmioTransport::await_notification() {
  watch_.when(Watch::kSignalled, [this] {
    ++notifications_;
    serve();
    await_notification();
  });
}

void MmioTransport::serve() {
  const auto lock = device_->loop_.lock_devices();
  if (paused_ || !driver_is_ready()) {
    return;
  }
  if (!std::exchange(started_, true)) {
    device_->negotiated_ = driver_features_;
    device_->start();
  }
  std::ranges::for_each(device_->queues_, &Queue::renew_budget);
  device_->serving_ = true;
  device_->serve();
  device_->serving_ = false;
  publish();
  if (std::ranges::any_of(device_->queues_, &Queue::was_cut_short)) {
    device_->wake_soon();
  }
}

void MmioTransport::publish() {
  const Queue* const unhurried = device_->unhurried_queue();
  bool wanted = false;
  for (Queue& queue : device_->queues_) {
    (&queue == unhurried ? has_unreported_ : wanted) |= queue.publish();
  }
  if (has_unreported_ && unhurried != nullptr) {
    // No snapshot holds an interrupt that was put off, and the driver must not run out of room.
    const auto count = static_cast<std::uint16_t>(unhurried->position() - reported_position_);
    wanted |= paused_ || count >= unhurried->size() / kUnreportedOneIn;
  }
  if (wanted) {
    report_completions();
  } else if (has_unreported_ && !std::exchange(is_report_scheduled_, true)) {
    device_->loop_.post_after(kLongestDelay, late_report_.handler());
  }
  if (std::ranges::any_of(device_->queues_, &Queue::broken)) {
    demand_reset();
  }
}

/// The driver looks at every queue, whichever the interrupt was for.
void MmioTransport::report_completions() {
  if (const Queue* const unhurried = device_->unhurried_queue()) {
    reported_position_ = unhurried->position();
  }
  has_unreported_ = false;
  raise(VIRTIO_MMIO_INT_VRING);
}

void MmioTransport::report_late() {
  const auto lock = device_->loop_.lock_devices();
  is_report_scheduled_ = false;
  if (has_unreported_) {
    report_completions();
  }
}

void MmioTransport::demand_reset() {
  if ((status_ & kNeedsReset) == 0) {
    status_ |= kNeedsReset;
    ++protocol_errors_;
    raise(VIRTIO_MMIO_INT_CONFIG);
  }
}

void MmioTransport::raise(std::uint32_t reason) {
  interrupt_status_ |= reason;
  ++interrupts_;
  interrupt_();
}

void MmioTransport::pause() {
  const auto lock = device_->loop_.lock_devices();
  if (!std::exchange(paused_, true)) {
    device_->drain();
    publish();
  }
}

void MmioTransport::resume() {
  const auto lock = device_->loop_.lock_devices();
  paused_ = false;
  if (std::exchange(owes_interrupt_, false)) {
    raise(0);
  }
  // A notification that was on its way at the pause is in no snapshot.
  device_->wake_soon();
}

void MmioTransport::reconfigure(Handler change) {
  const auto lock = device_->loop_.lock_devices();
  device_->drain();
  change();
  if (!driver_is_ready()) {
    return;
  }
  if (paused_) {
    interrupt_status_ |= VIRTIO_MMIO_INT_CONFIG;
    owes_interrupt_ = true;
  } else {
    raise(VIRTIO_MMIO_INT_CONFIG);
    device_->wake_soon();  // To publish what was drained.
  }
}

base::Json MmioTransport::save() const {
  const auto lock = device_->loop_.lock_devices();
  base::Json queues = base::Json::array();
  for (std::size_t index = 0; index < setups_.size(); ++index) {
    const auto& [layout, ready] = setups_[index];
    queues.push_back({{"ready", ready},
                      {"size", layout.size},
                      {"descriptors", layout.descriptors.value},
                      {"available", layout.available.value},
                      {"used", layout.used.value},
                      {"position", device_->queues_[index].position()}});
  }
  return {{"type", device_->type_},
          {"status", status_},
          {"interrupt_status", interrupt_status_.load()},
          {"device_features_select", device_features_select_},
          {"driver_features_select", driver_features_select_},
          {"driver_features", driver_features_},
          {"queue_select", queue_select_},
          {"queues", std::move(queues)},
          {"device", device_->save()}};
}

void MmioTransport::restore(const base::Value& state) {
  const auto lock = device_->loop_.lock_devices();
  if (state["type"].integer<std::uint32_t>() != device_->type_) {
    state["type"].reject("is that of another kind of device");
  }
  device_->restore(state["device"]);
  status_ = state["status"].integer<std::uint8_t>() & (kDriversStatusBits | kNeedsReset);
  interrupt_status_ = state["interrupt_status"].integer<std::uint32_t>(
      0, VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG);
  device_features_select_ = state["device_features_select"].integer<std::uint32_t>();
  driver_features_select_ = state["driver_features_select"].integer<std::uint32_t>();
  driver_features_ = state["driver_features"].integer<std::uint64_t>();
  queue_select_ = state["queue_select"].integer<std::uint32_t>();
  if ((status_ & kFeaturesOk) != 0 && !features_are_acceptable()) {
    state["driver_features"].reject("holds features that this device does not offer");
  }

  const std::vector<base::Value> queues = state["queues"].items();
  if (queues.size() != setups_.size()) {
    state["queues"].reject("has the wrong number of queues");
  }
  for (std::size_t index = 0; index < queues.size(); ++index) {
    const base::Value& queue = queues[index];
    setups_[index] = {.layout = {.size = queue["size"].integer<std::uint32_t>(),
                                 .descriptors = {queue["descriptors"].integer<std::uint64_t>()},
                                 .available = {queue["available"].integer<std::uint64_t>()},
                                 .used = {queue["used"].integer<std::uint64_t>()}},
                      .ready = queue["ready"].boolean()};
    if (driver_is_ready()) {
      activate_queue(index, queue["position"].integer<std::uint16_t>());
    }
  }
  // The pulse may not be in KVM's state: reconfigure() puts it off, and a snapshot may come from a
  // VMM that sent it through an irqfd.
  owes_interrupt_ = interrupt_status_ != 0;
}

Counters MmioTransport::counters() const {
  const auto lock = device_->loop_.lock_devices();
  Counters counters = device_->counters();
  counters.insert({{"notifications", notifications_},
                   {"interrupts", interrupts_},
                   {"protocol_errors", protocol_errors_}});
  return counters;
}

}  // namespace mayfly::devices::virtio
