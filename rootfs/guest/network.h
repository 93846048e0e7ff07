// The guest's side of its network.
#pragma once

#include "protocol/guest.h"

namespace mayfly::rootfs {

/// Brings up the loopback interface, and eth0 if there is one.
void set_up_network();

/// Code may have changed anything about the network, so these two do what they can and never throw.
void follow_link(protocol::guest::Link link);
void trust(const std::string& certificate);

}  // namespace mayfly::rootfs
