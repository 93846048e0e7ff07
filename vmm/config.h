// What a VM is made from: descriptors and plain values, never a path.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/units.h"
#include "devices/virtio/net.h"
#include "devices/virtio/vsock.h"
#include "snapshot/disk.h"
#include "snapshot/working_set.h"

namespace mayfly::vmm {

inline constexpr std::uint32_t kMaxVcpus = 32;
inline constexpr std::uint64_t kMinMemory = 2 * base::kMiB;
inline constexpr std::uint64_t kMaxMemory = 1024 * base::kGiB;

struct DriveConfig {
  /// The guest sees it as the drive's serial number.
  std::string id;
  snapshot::Disk::Files files;
};

struct NetworkConfig {
  base::Fd tap;  ///< Without it, the device is unplugged.
  std::optional<devices::virtio::MacAddress> mac;
};

struct VsockConfig {
  std::uint32_t guest_cid = 3;
  devices::virtio::Vsock::Dialer dialer;
};

/// The guest finds the devices in this order.
struct DeviceConfig {
  std::vector<DriveConfig> drives;
  std::vector<NetworkConfig> networks;
  std::optional<VsockConfig> vsock;
  bool entropy = false;
  bool balloon = false;
};

struct BootConfig {
  std::uint32_t vcpus = 1;
  std::uint64_t memory_bytes = 0;
  /// Diff snapshots need this. It keeps KVM from using huge pages.
  bool track_writes = false;
  base::Fd kernel;
  base::Fd initrd;  ///< Optional.
  std::string command_line;
  DeviceConfig devices;
};

/// What a snapshot's devices are joined to. Drives and taps are matched by position, and network
/// devices beyond the last tap are unplugged.
struct Backends {
  std::vector<snapshot::Disk::Files> drives;
  std::vector<base::Fd> taps;
  devices::virtio::Vsock::Dialer dialer;
};

struct RestoreConfig {
  std::vector<base::Fd> memory_layers;  ///< Oldest first.
  bool track_writes = false;
  /// Which of the oldest layer's is mapped ahead, with snapshot::kThawSet if others lie on that
  /// layer. With none, no page is even read ahead, and none that the guest frees is discarded.
  std::optional<std::size_t> working_set = 0;
  /// Mapped ahead together with that one.
  snapshot::WorkingSet more_pages;
  /// Asks the host for huge pages where no layer lies. Not with `track_writes`.
  bool huge_pages = false;
  /// Tells the guest's kernel that it is a clone, so that it reseeds its random generator. The
  /// agent has mayfly-guest do that instead, which it can wait for.
  bool new_generation = false;
  Backends backends;
};

/// Every file is empty.
struct SaveConfig {
  base::Fd state;
  base::Fd memory_layer;
  /// Whether the layer holds only the pages written since the last save or restore.
  bool diff = false;
  /// One for each drive that has a private layer.
  std::vector<base::Fd> next_private_layers;
  /// Comes back as SavedState::note.
  std::string note;
  /// Whether the new layers get their checksums here, while the VM is paused.
  bool checksum = false;
  bool sync = true;
};

}  // namespace mayfly::vmm
