// The guest's side of its network.
#pragma once

#include "protocol/guest.h"

namespace mayfly::rootfs {

/// Brings up the loopback interface, and eth0 if there is one.
void set_up_network();

/// Code may have changed anything about the network, so this does what it can and never throws.
/// A guest that `is_pristine` has run no code.
void follow_link(protocol::guest::Link link, bool is_pristine);

}  // namespace mayfly::rootfs
