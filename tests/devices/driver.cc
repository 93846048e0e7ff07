#include "tests/devices/driver.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/eventfd.h>

#include <chrono>
#include <stdexcept>
#include <thread>

#include <nlohmann/json.hpp>

namespace mayfly::tests {

using namespace std::chrono_literals;

std::string pattern(std::size_t size, unsigned seed) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) {
    seed = seed * 1664525 + 1013904223;
    byte = static_cast<char>(seed >> 24);
  }
  return bytes;
}

void settle(devices::EventLoop& loop) {
  while (loop.run_one_if_ready() || loop.run_one_if_ready()) {
  }
}

void run_until(devices::EventLoop& loop, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("the awaited event never came");
    }
    if (!loop.run_one_if_ready()) {
      std::this_thread::sleep_for(20us);
    }
  }
}

bool was_signalled(const base::Fd& event) {
  eventfd_t count = 0;
  return ::eventfd_read(event.get(), &count) == 0;
}

std::string Ram::get(std::uint64_t address, std::size_t size) const {
  return std::string(base::as_text(mapping().bytes().subspan(address, size)));
}

void Ram::put(std::uint64_t address, std::string_view bytes) {
  bytes.copy(reinterpret_cast<char*>(mapping().bytes().subspan(address, bytes.size()).data()),
             bytes.size());
}

std::uint64_t Ram::allocate(std::size_t size) {
  if (next_ + size >= kRamSize) {
    next_ = kHeap;
  }
  return std::exchange(next_, (next_ + size + 15) / 16 * 16);
}

Ring::Ring(Ram& ram, unsigned index, std::uint16_t size) : ram_(&ram) {
  const base::GuestAddress start{3 * base::kPageSize * index};
  layout_ = {size, start, start + base::kPageSize, start + 2 * base::kPageSize};
  ram.put(start.value, std::string(3 * base::kPageSize, '\0'));
}

std::uint16_t Ring::offer(const std::vector<std::string>& out, const std::vector<std::uint32_t>& in,
                          bool indirect) {
  std::vector<Descriptor> chain;
  for (const std::string& bytes : out) {
    chain.push_back({ram_->allocate(bytes.size()), static_cast<std::uint32_t>(bytes.size())});
    ram_->put(chain.back().address, bytes);
  }
  for (const std::uint32_t size : in) {
    chain.push_back({ram_->allocate(size), size, Descriptor::kWrite});
  }
  const std::uint16_t head = next_descriptor_;
  writable_[head].assign(chain.begin() + static_cast<std::ptrdiff_t>(out.size()), chain.end());

  for (std::size_t i = 0; i + 1 < chain.size(); ++i) {
    chain[i].flags |= Descriptor::kNext;
    chain[i].next = indirect ? i + 1 : (head + i + 1) % layout_.size;
  }
  if (indirect) {
    const std::string table(base::as_text(std::as_bytes(std::span(chain))));
    chain = {{ram_->allocate(table.size()), static_cast<std::uint32_t>(table.size()),
              Descriptor::kTable}};
    ram_->put(chain[0].address, table);
  }
  for (const Descriptor& descriptor : chain) {
    set_descriptor(next_descriptor_, descriptor);
    next_descriptor_ = (next_descriptor_ + 1) % layout_.size;
  }
  offer_head(head);
  return head;
}

void Ring::set_descriptor(std::uint16_t index, const Descriptor& descriptor) {
  ram_->put(layout_.descriptors.value + index * sizeof(descriptor), text_of(descriptor));
}

void Ring::offer_head(std::uint16_t head) {
  ram_->put(layout_.available.value + 4 + 2 * (offered_++ % layout_.size), text_of(head));
  ram_->put(layout_.available.value + 2, text_of(offered_));
}

bool Ring::should_notify() {
  const std::uint16_t wanted = index_at(layout_.used.value + 4 + 8 * layout_.size);
  const std::uint16_t before = std::exchange(notified_, offered_);
  return static_cast<std::uint16_t>(wanted - before) <
         static_cast<std::uint16_t>(offered_ - before);
}

std::optional<std::string> Ring::take() {
  if (taken_ == used_count()) {
    return std::nullopt;
  }
  struct Used {
    std::uint32_t head;
    std::uint32_t size;
  };
  const auto [head, size] =
      object_from<Used>(ram_->get(layout_.used.value + 4 + 8 * (taken_++ % layout_.size), 8));
  ram_->put(layout_.available.value + 4 + 2 * layout_.size, text_of(taken_));
  std::string written;
  for (const Descriptor& buffer : writable_[head]) {
    written += ram_->get(buffer.address, std::min<std::size_t>(buffer.size, size - written.size()));
  }
  return written;
}

std::uint16_t Ring::used_count() const { return index_at(layout_.used.value + 2); }

std::uint16_t Ring::index_at(std::uint64_t address) const {
  return object_from<std::uint16_t>(ram_->get(address, 2));
}

void Driver::start(std::uint64_t features, std::uint16_t queue_size) {
  constexpr std::uint32_t kFound = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
  transport_->resume();
  write(VIRTIO_MMIO_STATUS, 0);
  write(VIRTIO_MMIO_STATUS, kFound);
  features_ = 0;
  for (const unsigned half : {0, 1}) {
    write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
    write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
    const std::uint32_t accepted = read(VIRTIO_MMIO_DEVICE_FEATURES) & features >> (32 * half);
    write(VIRTIO_MMIO_DRIVER_FEATURES, accepted);
    features_ |= std::uint64_t{accepted} << (32 * half);
  }
  write(VIRTIO_MMIO_STATUS, kFound | VIRTIO_CONFIG_S_FEATURES_OK);

  rings_.clear();
  while (write(VIRTIO_MMIO_QUEUE_SEL, rings_.size()), read(VIRTIO_MMIO_QUEUE_NUM_MAX) != 0) {
    const auto& layout = rings_.emplace_back(ram_, rings_.size(), queue_size).layout();
    write(VIRTIO_MMIO_QUEUE_NUM, layout.size);
    write(VIRTIO_MMIO_QUEUE_DESC_LOW, layout.descriptors.value);
    write(VIRTIO_MMIO_QUEUE_AVAIL_LOW, layout.available.value);
    write(VIRTIO_MMIO_QUEUE_USED_LOW, layout.used.value);
    write(VIRTIO_MMIO_QUEUE_READY, 1);
  }
  write(VIRTIO_MMIO_STATUS, kFound | VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

std::string Driver::save() {
  transport_->pause();
  return base::to_json_text(transport_->save());
}

void Driver::restore(std::string_view state) {
  transport_->restore(base::Value::parse_json(state, "the state"));
  transport_->resume();
}

std::uint32_t Driver::read(std::uint64_t offset) {
  std::uint32_t value = 0;
  transport_->read(offset, base::writable_bytes_of(value));
  return value;
}

void Driver::write(std::uint64_t offset, std::uint32_t value) {
  transport_->write(offset, base::bytes_of(value));
}

std::string Driver::config(std::size_t size) {
  std::string bytes(size, '\0');
  transport_->read(VIRTIO_MMIO_CONFIG, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

bool Driver::needs_reset() { return (read(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET) != 0; }

void Driver::submit(unsigned queue, const std::vector<std::string>& out,
                    const std::vector<std::uint32_t>& in, bool indirect) {
  ring(queue).offer(out, in, indirect);
  if ((features_ & kEventIndex) == 0 || ring(queue).should_notify()) {
    notify(queue);
  }
}

void Driver::notify(unsigned queue) { write(VIRTIO_MMIO_QUEUE_NOTIFY, queue); }

std::string Driver::await(unsigned queue) {
  std::optional<std::string> written;
  run_until(loop_, [&] { return (written = ring(queue).take()).has_value(); });
  return *written;
}

}  // namespace mayfly::tests
