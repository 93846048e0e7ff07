#include "vmm/board.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "devices/virtio/entropy.h"
#include "vmm/x86/layout.h"

namespace mayfly::vmm {
namespace {

namespace virtio = devices::virtio;
using base::ErrorKind;
using base::Json;
using base::Value;

constexpr std::uint8_t kNothingThere = 0xff;
constexpr std::uint8_t kKeyboardPulseReset = 0xfe;
constexpr std::uint8_t kSleepEnable = 1 << 5;

static_assert(x86::kVirtioWindowSize == virtio::MmioTransport::kWindowSize);

bool is_serial(std::uint16_t port) {
  return port >= x86::kSerialPort && port < x86::kSerialPort + x86::kSerialPortCount;
}

void check_count(std::size_t saved, std::size_t given, std::string_view what) {
  if (saved != given) {
    base::fail(ErrorKind::kInvalid, "the number of {} is {} in the snapshot, but {} in the request",
               what, saved, given);
  }
}

}  // namespace

Board::Board(Host& host, const Vm& vm, base::GuestMemory& memory, DeviceConfig config,
             virtio::Balloon::Discard discard)
    : disk_io_(host.disk_io), serial_(host.loop, host.console_output, host.console_input) {
  const std::size_t count = config.drives.size() + config.networks.size() + (config.vsock ? 1 : 0) +
                            (config.entropy ? 1 : 0) + (config.balloon ? 1 : 0);
  if (count > x86::kMaxVirtioDevices) {
    base::fail(ErrorKind::kTooLarge, "a VM has room for {} virtio devices, not for {}",
               x86::kMaxVirtioDevices, count);
  }
  const auto plug = [&](std::string name, auto device) {
    auto* plugged = device.get();
    const std::size_t index = slots_.size();
    const auto pulse = [&vm, index] { vm.pulse_interrupt(x86::virtio_interrupt(index)); };
    auto& transport =
        slots_.emplace_back(std::move(name), memory, std::move(device), pulse).transport;
    // Most guests never notify the balloon, so it is not worth the time that this takes.
    if constexpr (!std::is_same_v<decltype(plugged), virtio::Balloon*>) {
      vm.connect_doorbell(transport.notification(),
                          x86::virtio_window(index) + virtio::MmioTransport::kNotifyOffset);
    }
    return plugged;
  };

  vm.connect_interrupt(serial_.interrupt(), x86::kSerialInterrupt);
  for (auto& [id, files] : config.drives) {
    snapshot::Disk disk(std::move(files), fmt::format("drive {}", drives_.size()));
    auto block = std::make_unique<virtio::Block>(host.loop, host.disk_io, std::move(disk), id);
    blocks_.push_back(plug(fmt::format("drive{}", drives_.size()), std::move(block)));
    drives_.push_back({id, blocks_.back()->disk()});
  }
  for (auto& [tap, mac] : config.networks) {
    networks_.push_back(plug(fmt::format("net{}", networks_.size()),
                             std::make_unique<virtio::Net>(host.loop, std::move(tap), mac)));
  }
  if (config.vsock) {
    vsock_ = plug("vsock", std::make_unique<virtio::Vsock>(host.loop, config.vsock->guest_cid,
                                                           std::move(config.vsock->dialer)));
  }
  if (config.entropy) {
    plug("entropy", std::make_unique<virtio::Entropy>(host.loop));
  }
  if (config.balloon) {
    plug("balloon", std::make_unique<virtio::Balloon>(host.loop, std::move(discard)));
  }
}

DeviceConfig Board::config_for(const Value& saved, Backends backends) {
  const std::vector<Value> drives = saved["drives"].items();
  check_count(drives.size(), backends.drives.size(), "drives");
  const auto networks = saved["networks"].integer<std::size_t>(0, x86::kMaxVirtioDevices);
  check_count(networks, std::max(networks, backends.taps.size()), "network devices");
  backends.taps.resize(networks);

  // The CID and the MAC addresses come back with the devices' own state.
  DeviceConfig config{.entropy = saved["virtio"].find("entropy").has_value(),
                      .balloon = saved["virtio"].find("balloon").has_value()};
  for (std::size_t i = 0; i < drives.size(); ++i) {
    config.drives.push_back({drives[i]["id"].string(), std::move(backends.drives[i])});
  }
  for (base::Fd& tap : backends.taps) {
    config.networks.push_back({.tap = std::move(tap)});
  }
  if (saved["virtio"].find("vsock")) {
    config.vsock = VsockConfig{.dialer = std::move(backends.dialer)};
  }
  return config;
}

virtio::MmioTransport* Board::transport_at(base::GuestAddress address) {
  const std::uint64_t index = (address.value - x86::kVirtioWindows.value) / x86::kVirtioWindowSize;
  return index < slots_.size() ? &slots_[index].transport : nullptr;
}

void Board::read_memory(base::GuestAddress address, std::span<std::byte> data) {
  if (auto* transport = transport_at(address)) {
    transport->read(address.value % x86::kVirtioWindowSize, data);
  } else {
    std::ranges::fill(data, std::byte{kNothingThere});
  }
}

void Board::write_memory(base::GuestAddress address, std::span<const std::byte> data) {
  if (auto* transport = transport_at(address)) {
    transport->write(address.value % x86::kVirtioWindowSize, data);
  }
}

std::uint8_t Board::read_port(std::uint16_t port) {
  if (is_serial(port)) {
    return serial_.read(port - x86::kSerialPort);
  }
  // Linux waits for the keyboard controller to be idle before it asks it for a reset.
  return port == x86::kKeyboardCommandPort || port == x86::kSleepPort ? 0 : kNothingThere;
}

std::optional<std::string_view> Board::write_port(std::uint16_t port, std::uint8_t value) {
  if (is_serial(port)) {
    serial_.write(port - x86::kSerialPort, value);
  } else if ((port == x86::kKeyboardCommandPort && value == kKeyboardPulseReset) ||
             (port == x86::kResetPort && value == x86::kResetValue)) {
    return "rebooted";
  } else if (port == x86::kSleepPort && value == (kSleepEnable | x86::kSoftOffSleepType << 2)) {
    return "powered off";
  }
  return std::nullopt;
}

void Board::pause() {
  serial_.pause();
  for (Slot& slot : slots_) {
    slot.transport.pause();
  }
}

void Board::resume() {
  serial_.resume();
  for (Slot& slot : slots_) {
    slot.transport.resume();
  }
}

Value Board::save() {
  Json drives = Json::array();
  for (auto& [id, disk, being_sealed] : drives_) {
    const auto layer = disk.has_private_layer() ? disk.seal() : disk.newest_layer();
    being_sealed = disk.has_private_layer();
    drives.push_back(
        {{"id", id}, {"layer", std::to_underlying(layer)}, {"read_only", disk.read_only()}});
  }
  Json virtio = Json::object();
  for (const Slot& slot : slots_) {
    virtio[slot.name] = slot.transport.save();
  }
  const Json saved = {{"serial", serial_.save()},
                      {"drives", std::move(drives)},
                      {"networks", networks_.size()},
                      {"virtio", std::move(virtio)}};
  return Value::parse_cbor(base::to_cbor(saved), "the devices' state");
}

void Board::add_checksums() const {
  for (const Drive& drive : drives_) {
    if (drive.being_sealed) {
      drive.disk.add_checksum_to_sealed();
    }
  }
}

void Board::commit(std::vector<base::Fd> next_private_layers) noexcept {
  auto next = next_private_layers.begin();
  for (Drive& drive : drives_) {
    if (std::exchange(drive.being_sealed, false)) {
      drive.disk.continue_in(std::move(*next++));
    }
  }
}

void Board::roll_back() noexcept {
  for (Drive& drive : drives_) {
    if (std::exchange(drive.being_sealed, false)) {
      drive.disk.unseal();
    }
  }
}

void Board::restore(const Value& saved) {
  const std::vector<Value> drives = saved["drives"].items();
  for (std::size_t i = 0; i < drives_.size(); ++i) {
    const snapshot::LayerId layer{drives.at(i)["layer"].integer<std::uint64_t>()};
    if (drives_[i].disk.newest_layer() != layer) {
      base::fail(ErrorKind::kCorrupt,
                 "drive {} is not what the snapshot's state was saved with: its newest layer is "
                 "missing or from another snapshot",
                 i);
    }
  }
  serial_.restore(saved["serial"]);
  for (Slot& slot : slots_) {
    slot.transport.restore(saved["virtio"][slot.name]);
  }
}

void Board::replace_drive(std::size_t index, snapshot::Disk::Files files) {
  snapshot::Disk disk(std::move(files), fmt::format("drive {}", index));
  snapshot::Disk& old = drives_.at(index).disk;
  // Drives are plugged in first, so each has the slot of its own number.
  slots_[index].transport.reconfigure([&] {
    disk_io_.forget_files();
    old = std::move(disk);
  });
}

void Board::restack(std::vector<std::vector<base::Fd>> layers) {
  if (layers.size() != drives_.size()) {
    base::fail(ErrorKind::kInvalid, "the number of drives is {} in the VM, but {} in the request",
               drives_.size(), layers.size());
  }
  disk_io_.forget_files();
  for (std::size_t i = 0; i < drives_.size(); ++i) {
    drives_[i].disk.restack(std::move(layers[i]));
  }
}

void Board::replug(std::vector<base::Fd> taps) {
  if (taps.size() > networks_.size()) {
    base::fail(ErrorKind::kInvalid,
               "the number of network devices is {} in the VM, but {} in the request",
               networks_.size(), taps.size());
  }
  taps.resize(networks_.size());
  for (std::size_t i = 0; i < networks_.size(); ++i) {
    networks_[i]->replace_tap(std::move(taps[i]));
  }
}

void Board::await_taps(const std::function<void()>& ask) {
  for (virtio::Net* network : networks_) {
    network->await_tap(ask);
  }
}

void Board::on_disk_full(const std::function<void(bool)>& report) {
  for (virtio::Block* block : blocks_) {
    block->on_disk_full(report);
  }
}

void Board::sync_drives() const {
  for (const Drive& drive : drives_) {
    drive.disk.sync();
  }
}

std::size_t Board::private_layer_count() const {
  return std::ranges::count_if(drives_,
                               [](const Drive& drive) { return drive.disk.has_private_layer(); });
}

devices::Counters Board::counters() const {
  devices::Counters all;
  const auto add = [&](std::string_view device, const devices::Counters& counters) {
    for (const auto& [name, count] : counters) {
      all[fmt::format("{}.{}", device, name)] = count;
    }
  };
  add("serial", serial_.counters());
  for (const Slot& slot : slots_) {
    add(slot.name, slot.transport.counters());
  }
  return all;
}

}  // namespace mayfly::vmm
