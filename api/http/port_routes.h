// Opening, listing and closing a sandbox's previews.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> post_port(Request& request);
Task<> get_ports(Request& request);
Task<> delete_port(Request& request);

/// The {port} that follows the sandbox's id. Throws kInvalid.
std::uint16_t port_in_path(const Request& request);

}  // namespace mayfly::api::http
