// Has another host of the fleet answer a request.
#pragma once

#include "api/server/request.h"

namespace mayfly::api {

/// A request is forwarded at most once, and only if all of it can still be sent.
bool can_forward(const Request& request);

/// Bytes pass as they come, in both directions.
Task<> forward(Request& request, const agent::ServedElsewhere& peer);

}  // namespace mayfly::api
