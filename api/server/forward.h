// Has another agent of the fleet answer a request.
#pragma once

#include <optional>
#include <string>

#include "agent/fleet/members.h"
#include "api/server/request.h"

namespace mayfly::api::http {

/// Bytes pass as they come, in both directions. `body` is for one that has been read already.
Task<> forward(Request& request, agent::fleet::Member peer,
               std::optional<std::string> body = std::nullopt);

}  // namespace mayfly::api::http
