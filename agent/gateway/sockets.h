// System calls on the two sockets that get a guest's traffic, whatever its destination address.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "agent/net/address.h"
#include "base/fd.h"

namespace mayfly::agent::gateway {

/// Answers one packet, if one is waiting, from the address that it was sent to. An empty reply is
/// not sent.
void answer_packet(const base::Fd& socket,
                   const std::function<std::string(std::string_view)>& reply);

/// Where the guest believes that it has connected.
std::pair<Address, std::uint16_t> original_destination(const base::Fd& connection);

}  // namespace mayfly::agent::gateway
