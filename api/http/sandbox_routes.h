// The life of a sandbox.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> post_sandbox(Request& request);
Task<> get_sandboxes(Request& request);
Task<> get_sandbox(Request& request);
Task<> delete_sandbox(Request& request);
Task<> post_pause(Request& request);
Task<> post_resume(Request& request);
Task<> get_lifecycle(Request& request);
Task<> patch_lifecycle(Request& request);
Task<> get_logs(Request& request);

}  // namespace mayfly::api::http
