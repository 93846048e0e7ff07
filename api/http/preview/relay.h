// Carries one request to a server in a guest, and its reply back, each piece as it comes.
//
// A guest's connection serves one request and sees nothing of the next, which may carry a key.
#pragma once

#include <string>

#include "agent/guest/guest_channel.h"
#include "api/http/preview/heads.h"
#include "api/server/exchange.h"

namespace mayfly::api::http::preview {

/// `head` is from head_for_guest(). Ends with the reply or the WebSocket, or if the client leaves.
Task<> relay(Exchange& exchange, const RelayContext& context, std::string head,
             agent::RawChannel& guest);

}  // namespace mayfly::api::http::preview
