// The HTTP server that the front doors share.
#pragma once

#include "api/server/route.h"

namespace mayfly::api {

/// Answers a client's requests until it leaves. Each is authenticated and given to its route, or
/// forwarded if the service says that another host must answer.
Task<> serve_connection(agent::SandboxService& service, const Routes& routes, agent::Stream stream);

}  // namespace mayfly::api
