// The emulated host has no network, so its agent uses the real machine's through the tunnel.
#pragma once

#include "agent/emulated/host_calls.h"

namespace mayfly::agent::emulated {

/// Inside. A connection that is reset reaches the other side as one that has ended.
Dialer dialer_through(Tunnel& tunnel);

/// Outside: answers kLookUp, kConnect or kListen, for as long as the caller stays.
Task<> answer_network_call(Stream& caller, HostCall type, std::string text, const Dialer& dialer,
                           Tunnel& tunnel);

}  // namespace mayfly::agent::emulated
