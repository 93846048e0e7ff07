// Decides which agent of a fleet answers a request, and forwards it there. Each of these returns
// whether it did. If not, this agent has what the request needs, or knows why it must refuse.
#pragma once

#include <string>

#include "api/server/request.h"

namespace mayfly::api::http {

/// Before the request's key is checked: heeds a peer's voucher, and looks for a key that is new.
Task<> receive_in_fleet(Request& request, bool needs_key);

/// By the route's path and the request's head.
Task<bool> route_in_fleet(Request& request, std::string_view route);

Task<bool> route_preview(Request& request, std::string sandbox_id);

/// For requests whose body has been read.
Task<bool> route_to_sandbox(Request& request, std::string id, std::string body);
Task<bool> place_sandbox(Request& request, const agent::NewSandbox& wanted, std::string body);

}  // namespace mayfly::api::http
