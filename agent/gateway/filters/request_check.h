// The filter that decides whether a guest's HTTP request may go on.
#pragma once

#include "agent/gateway/filters/filter.h"

namespace mayfly::agent::gateway {

/// Refuses whatever two parsers might read differently, and gives `check` the hosts in the Host
/// header and the target. It takes out an upgrade to anything but WebSocket, since hosts could be
/// named inside that.
std::unique_ptr<Filter> make_request_check(CheckHost check);

/// Returns null if the field is missing. Refuses one that is repeated.
const Field* only_field(const Head& request, std::string_view name);

}  // namespace mayfly::agent::gateway
