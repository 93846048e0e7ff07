// The emulated host has no network, so its agent uses the real machine's through the tunnel.
#pragma once

#include "agent/emulated/host_call_frames.h"
#include "agent/emulated/tunnel.h"
#include "agent/net/dialer.h"

namespace mayfly::agent::emulated {

/// Inside. A connection that is reset reaches the other side as one that has ended.
Dialer outside_through(Tunnel& tunnel);

/// Outside: does kLookUp, kConnect or kListen, for as long as the asker stays.
Task<> serve_network_call(Stream& asker, HostCall type, std::string request, const Dialer& dialer,
                          Tunnel& tunnel);

}  // namespace mayfly::agent::emulated
