// The filter that turns plain HTTP requests into those that a proxy forwards (RFC 9112, 3.2.2).
#pragma once

#include "agent/gateway/filters/filter.h"
#include "agent/net/address.h"

namespace mayfly::agent::gateway {

/// The proxy would go wherever it is told, so every request is addressed to `destination`, and none
/// can upgrade the connection. `authorization` may be empty.
std::unique_ptr<Filter> make_proxy_forwarding(Destination destination, std::string authorization);

}  // namespace mayfly::agent::gateway
