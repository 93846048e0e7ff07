// Finds a host's addresses and connects to one, without blocking the loop.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/net/address.h"
#include "base/fd.h"

namespace mayfly::agent {

/// Nothing for a family other than IPv4 and IPv6.
std::optional<Address> address_in(const sockaddr* socket_address);

/// The socket does not block, and sends without delay. `whom` names the server in errors.
Task<base::Fd> dial_address(Address address, std::uint16_t port, std::string whom);

/// At least one and at most 32, best first: from /etc/hosts, or else from `server` (IP:PORT), or
/// from the machine's resolvers if that is empty. No search domain is tried, because a rule allows
/// one name and not what it might be short for.
Task<std::vector<Address>> resolve_host(std::string host, std::string server,
                                        Clock::duration limit);

}  // namespace mayfly::agent
