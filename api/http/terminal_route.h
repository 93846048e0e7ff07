// A command with two-way streams, over a WebSocket.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> get_terminal(Request& request);

}  // namespace mayfly::api::http
