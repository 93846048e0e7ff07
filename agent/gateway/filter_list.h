// The one place that says which filters a connection gets, and in which order.
#pragma once

#include "agent/gateway/filters/filter.h"
#include "agent/gateway/secrets.h"

namespace mayfly::agent::gateway {

struct FilterContext {
  Destination destination;
  CheckHost check_host;
  /// It is empty except inside TLS that the gateway has terminated.
  Secrets secrets;
};

/// The first filter is nearest to the guest. Requests go down the list, and replies come back up.
Filters make_filters(const FilterContext& context);

/// These are appended if the host's proxy is to forward the requests. `authorization` may be empty.
Filters make_proxy_filters(const Destination& destination, const std::string& authorization);

}  // namespace mayfly::agent::gateway
