// Outgoing TCP connections, and addresses as sockets have them.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

#include "agent/async/task.h"
#include "agent/net/address.h"
#include "base/fd.h"

namespace mayfly::agent {

/// Nothing for a family other than IPv4 and IPv6.
std::optional<gateway::Address> address_in(const sockaddr* socket_address);

/// The socket does not block, and sends without delay. `whom` names the server in errors.
Task<base::Fd> dial_address(gateway::Address address, std::uint16_t port, std::string whom);

}  // namespace mayfly::agent
