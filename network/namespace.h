// Makes network namespaces in which all that a guest sends ends at two sockets.
#pragma once

#include "base/fd.h"

namespace mayfly::network {

/// As agent::Network.
struct Ends {
  base::Fd tap;
  base::Fd connections;
  base::Fd queries;
};

/// The process must have one thread. It leaves the host's network for good, and unless it is
/// privileged, enters a user namespace.
class Workshop {
 public:
  Workshop();

  /// Only what is returned keeps the new namespace alive.
  Ends make() const;

 private:
  /// An empty namespace to wait in.
  base::Fd home_;
};

}  // namespace mayfly::network
