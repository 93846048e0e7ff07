// A template that is ready for use, and the two ways to start a VM from it.
#pragma once

#include <array>

#include "agent/runtime/vmm.h"
#include "agent/store/checksums.h"
#include "agent/store/folders.h"
#include "agent/templates/catalog.h"
#include "base/fd.h"

namespace mayfly::agent {

inline constexpr const char* kKernelCommandLine = "console=ttyS0 quiet panic=-1 reboot=k";

/// The files stay open, so a cleared cache does it no harm.
struct Template {
  Definition definition;
  base::Fd kernel;
  base::Fd initrd;
  base::Fd image;
  Path image_file;
  /// Differs from one build of the image to the next.
  std::string image_id;
  std::uint64_t image_checksum = 0;
  std::uint64_t disk_bytes = 0;

  Path snapshot_folder;
  std::string digest;
  base::Fd state;
  base::Fd memory;
  base::Fd disk;

  /// Of the image, the memory and the disk, from before they were verified.
  std::array<FileStamp, 3> stamps;
};

/// With both, the guest's disk is written only in `private_layer`, and the network is unplugged.
protocol::control::Restore restore_request(const Template& source, base::Fd private_layer);
protocol::control::Boot boot_request(const Template& source, base::Fd private_layer);

/// Waits until the mayfly-guest of a VM that was booted takes connections.
Task<> until_booted(Vmm& vmm);

}  // namespace mayfly::agent
