// /v1/keys and /v1/me.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> post_key(Request& request);
Task<> get_keys(Request& request);
Task<> delete_key(Request& request);
Task<> get_me(Request& request);

}  // namespace mayfly::api::http
