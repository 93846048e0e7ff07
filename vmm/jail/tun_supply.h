// Descriptors of /dev/net/tun that are not yet attached to a tap.
#pragma once

#include <vector>

#include "base/fd.h"

namespace mayfly::vmm::jail {

/// A descriptor finds taps in the network namespace that it was opened in. So those opened before
/// the jail still reach the host's taps, and nothing else of its network.
class TunSupply {
 public:
  /// Opens all that take() will ever give. A host without the device fails only there.
  void stock();

  /// Non-blocking, and ready for TUNSETIFF.
  base::Fd take();

 private:
  std::vector<base::Fd> spares_;
  bool stocked_ = false;
  int error_ = 0;
};

}  // namespace mayfly::vmm::jail
