// The two forms of a one-shot call.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> post_run(Request& request);
Task<> post_run_stream(Request& request);

}  // namespace mayfly::api::http
