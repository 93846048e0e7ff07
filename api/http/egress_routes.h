// A sandbox's egress policy, and what a policy would decide.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> get_egress(Request& request);
Task<> put_egress(Request& request);
Task<> post_egress_check(Request& request);

}  // namespace mayfly::api::http
