// The hosts of a fleet, and its store. A route that names a host is answered by that host.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> get_hosts(Request& request);
Task<> post_drain(Request& request);
Task<> delete_drain(Request& request);
Task<> post_move(Request& request);
Task<> post_collect(Request& request);

}  // namespace mayfly::api::http
