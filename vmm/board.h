// A VM's devices, and the addresses and interrupt lines that join them to the guest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/guest_memory.h"
#include "base/json.h"
#include "devices/serial.h"
#include "devices/virtio/balloon.h"
#include "devices/virtio/block.h"
#include "devices/virtio/mmio.h"
#include "vmm/config.h"
#include "vmm/host.h"
#include "vmm/kvm.h"

namespace mayfly::vmm {

/// It starts paused.
class Board {
 public:
  Board(Host& host, const Vm& vm, base::GuestMemory& memory, DeviceConfig config,
        devices::virtio::Balloon::Discard discard);

  /// The devices that save() described, joined to new files.
  static DeviceConfig config_for(const base::Value& saved, Backends backends);

  // The guest's accesses, from any thread. Where there is nothing, reads give all ones.
  void read_memory(base::GuestAddress address, std::span<std::byte> data);
  void write_memory(base::GuestAddress address, std::span<const std::byte> data);
  std::uint8_t read_port(std::uint16_t port);
  /// If the write ends the guest, returns how: "rebooted" or "powered off".
  std::optional<std::string_view> write_port(std::uint16_t port, std::uint8_t value);

  void pause();
  void resume();

  /// Seals each private layer, and describes the devices. Follow it with commit(), or with
  /// roll_back(), which is also due if it throws.
  base::Value save();
  void add_checksums() const;
  void commit(std::vector<base::Fd> next_private_layers) noexcept;
  void roll_back() noexcept;

  void restore(const base::Value& saved);

  /// The guest is told the new size. Whether the drive is read-only must stay as it was.
  void replace_drive(std::size_t index, snapshot::Disk::Files files);

  /// As Disk::restack, for each drive of a paused board.
  void restack(std::vector<std::vector<base::Fd>> layers);

  /// By position. A network device that is given no tap is unplugged.
  void replug(std::vector<base::Fd> taps);

  /// As Net::await_tap, for each network device.
  void await_taps(const std::function<void()>& ask);

  /// As Block::on_disk_full, for each drive.
  void on_disk_full(const std::function<void(bool is_full)>& report);
  void sync_drives() const;

  std::size_t virtio_count() const { return slots_.size(); }
  std::size_t private_layer_count() const;
  devices::virtio::Vsock* vsock() const { return vsock_; }
  devices::virtio::Net& network(std::size_t index) const { return *networks_.at(index); }

  /// With names such as "drive0.requests".
  devices::Counters counters() const;

 private:
  struct Slot {
    Slot(std::string label, base::GuestMemory& memory,
         std::unique_ptr<devices::virtio::Device> device, devices::Handler interrupt)
        : name(std::move(label)), transport(memory, std::move(device), std::move(interrupt)) {}

    std::string name;
    devices::virtio::MmioTransport transport;
  };

  struct Drive {
    std::string id;
    snapshot::Disk& disk;
    bool being_sealed = false;
  };

  devices::virtio::MmioTransport* transport_at(base::GuestAddress address);

  devices::DiskIo& disk_io_;
  devices::Serial serial_;
  std::deque<Slot> slots_;
  std::vector<Drive> drives_;
  std::vector<devices::virtio::Block*> blocks_;
  std::vector<devices::virtio::Net*> networks_;
  devices::virtio::Vsock* vsock_ = nullptr;
};

}  // namespace mayfly::vmm
