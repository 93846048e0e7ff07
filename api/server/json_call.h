// The two ends of a call whose request and reply are each one JSON document.
#pragma once

#include <span>
#include <string_view>

#include "agent/guest/buffered_input.h"
#include "api/server/request.h"
#include "api/wire/run_reply.h"
#include "api/wire/run_request.h"

namespace mayfly::api {

/// Adds each event to `reply`, and sends that after the last.
agent::Output gather(Request& request, RunReply& reply);

}  // namespace mayfly::api
