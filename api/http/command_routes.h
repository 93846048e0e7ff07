// Commands and interpreter sessions in a sandbox.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> post_exec(Request& request);
Task<> post_exec_stream(Request& request);
Task<> post_session(Request& request);
Task<> post_cell(Request& request);
Task<> delete_session(Request& request);

}  // namespace mayfly::api::http
