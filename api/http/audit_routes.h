// /v1/audit.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> get_audit(Request& request);
Task<> get_audit_verify(Request& request);

}  // namespace mayfly::api::http
