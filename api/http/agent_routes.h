// What the agent says about itself.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> get_health(Request& request);
Task<> get_description(Request& request);
Task<> get_usage(Request& request);

}  // namespace mayfly::api::http
