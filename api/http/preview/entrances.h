// The three ways in which a request reaches a port of a guest.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http::preview {

/// .../proxy/{port}/..., with a key.
Task<> enter_by_route(Request& request);

/// On the API's listener, with the preview's name as its Host.
Task<> enter_by_host(Request& request);

/// On the preview's own loopback port.
Task<> enter_by_loopback(Request& request, agent::PreviewName name);

}  // namespace mayfly::api::http::preview
