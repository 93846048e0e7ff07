// Files in a sandbox.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> get_file(Request& request);
Task<> put_file(Request& request);
Task<> delete_file(Request& request);
Task<> get_entry(Request& request);
Task<> get_folder(Request& request);

}  // namespace mayfly::api::http
