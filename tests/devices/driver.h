// A guest's virtio driver, as small as will do, for tests and fuzzers. Like Linux, it notifies only
// when the device has asked it to, so a device that forgets to ask is caught.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/guest_memory.h"
#include "base/units.h"
#include "devices/event_loop.h"
#include "devices/virtio/mmio.h"

namespace mayfly::tests {

inline constexpr std::uint64_t kRamSize = 8 * base::kMiB;
inline constexpr std::uint64_t kAllFeatures = ~std::uint64_t{0};
inline constexpr std::uint64_t kIndirect = devices::virtio::feature(28);
inline constexpr std::uint64_t kEventIndex = devices::virtio::feature(29);

struct Descriptor {
  static constexpr std::uint16_t kNext = 1;
  static constexpr std::uint16_t kWrite = 2;
  static constexpr std::uint16_t kTable = 4;

  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint16_t flags = 0;
  std::uint16_t next = 0;
};

template <base::Plain T>
std::string text_of(const T& object) {
  return std::string(base::as_text(base::bytes_of(object)));
}

template <base::Plain T>
T object_from(std::string_view text) {
  T object{};
  text.copy(reinterpret_cast<char*>(&object), sizeof(object));
  return object;
}

/// Bytes that differ from place to place, and from seed to seed.
std::string pattern(std::size_t size, unsigned seed = 1);

/// Runs the loop until nothing is ready.
void settle(devices::EventLoop& loop);

/// Runs the loop until `done`, and throws if that never happens.
void run_until(devices::EventLoop& loop, const std::function<bool()>& done);

/// Takes an eventfd's count, and says whether it had one.
bool was_signalled(const base::Fd& event);

/// RAM as the guest sees it: its writes do not count as the host's.
class Ram : public base::GuestMemory {
 public:
  Ram() : GuestMemory(std::vector{Region{.size = kRamSize}}) {}

  std::string get(std::uint64_t address, std::size_t size) const;
  void put(std::uint64_t address, std::string_view bytes);

  /// Room that is used again only after the rest of RAM has been.
  std::uint64_t allocate(std::size_t size);

 private:
  static constexpr std::uint64_t kHeap = 64 * base::kKiB;

  std::uint64_t next_ = kHeap;
};

/// The driver's side of one queue.
class Ring {
 public:
  Ring(Ram& ram, unsigned index, std::uint16_t size = devices::virtio::kMaxQueueSize);

  const devices::virtio::QueueLayout& layout() const { return layout_; }

  /// Offers a chain: a buffer for each of `out`, then one of each size in `in`. Returns its head.
  std::uint16_t offer(const std::vector<std::string>& out, const std::vector<std::uint32_t>& in,
                      bool indirect = false);

  /// For chains that break the rules.
  void set_descriptor(std::uint16_t index, const Descriptor& descriptor);
  void offer_head(std::uint16_t head);

  /// Whether the device asked to hear of what was offered since the last call.
  bool should_notify();

  /// What the device wrote into the next chain that it gave back. Asks to hear of the one after.
  std::optional<std::string> take();
  std::uint16_t used_count() const;

 private:
  std::uint16_t index_at(std::uint64_t address) const;

  Ram* ram_;
  devices::virtio::QueueLayout layout_;
  std::map<std::uint32_t, std::vector<Descriptor>> writable_;
  std::uint16_t next_descriptor_ = 0;
  std::uint16_t offered_ = 0;
  std::uint16_t notified_ = 0;
  std::uint16_t taken_ = 0;
};

class Driver {
 public:
  explicit Driver(devices::EventLoop& loop) : loop_(loop) {}

  /// Plugs in a device, in place of the last one. Follow it with start() or restore().
  template <typename Kind, typename... Args>
  Kind& plug(Args&&... args) {
    auto device = std::make_unique<Kind>(loop_, std::forward<Args>(args)...);
    Kind& plugged = *device;
    transport_ = std::make_unique<devices::virtio::MmioTransport>(ram_, std::move(device),
                                                                  [this] { interrupt_.signal(); });
    return plugged;
  }

  /// Resumes the device, resets it, accepts those of `features` that it offers and sets up queues.
  void start(std::uint64_t features = kAllFeatures,
             std::uint16_t queue_size = devices::virtio::kMaxQueueSize);

  /// Pauses the device, and gives its state as JSON text.
  std::string save();

  /// Restores a device that was just plugged in, and resumes it.
  void restore(std::string_view state);

  std::uint32_t read(std::uint64_t offset);
  void write(std::uint64_t offset, std::uint32_t value);
  std::string config(std::size_t size);
  bool needs_reset();

  /// Offers a chain, and notifies if that is wanted.
  void submit(unsigned queue, const std::vector<std::string>& out,
              const std::vector<std::uint32_t>& in, bool indirect = false);
  void notify(unsigned queue);

  /// Runs the loop until the device gives a chain back.
  std::string await(unsigned queue);

  std::uint64_t counter(const std::string& name) const { return transport_->counters().at(name); }
  devices::virtio::MmioTransport& transport() { return *transport_; }
  const base::Fd& interrupt() const { return interrupt_.fd(); }
  Ram& ram() { return ram_; }
  Ring& ring(unsigned queue) { return rings_.at(queue); }
  std::size_t queue_count() const { return rings_.size(); }

 private:
  devices::EventLoop& loop_;
  Ram ram_;
  std::vector<Ring> rings_;
  std::uint64_t features_ = 0;
  devices::Event interrupt_;
  std::unique_ptr<devices::virtio::MmioTransport> transport_;
};

}  // namespace mayfly::tests
