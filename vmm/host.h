// What the process holds before it knows its VM. With these, it need open nothing else.
#pragma once

#include <unistd.h>

#include "base/fd.h"
#include "devices/disk_io.h"
#include "devices/event_loop.h"
#include "vmm/jail/tun_supply.h"
#include "vmm/kvm.h"
#include "vmm/verifier.h"

namespace mayfly::vmm {

struct Host {
  base::Fd kvm = open_kvm();
  /// Optional. The first machine takes it, and is spared the wait for its making.
  base::Fd empty_vm;
  jail::TunSupply tuns;
  Verifier verifier;
  devices::EventLoop loop;
  devices::DiskIo disk_io{loop};
  /// The two sides of the serial console. Either may be -1.
  int console_output = STDOUT_FILENO;
  int console_input = -1;
};

}  // namespace mayfly::vmm
