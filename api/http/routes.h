// The HTTP API's front door: the routes that openapi.json describes, and previews.
#pragma once

#include "api/server/server.h"

namespace mayfly::api::http {

Routes routes();

/// Serves one connection to a preview's own loopback port, where there are no other routes.
Task<> serve_preview_port(agent::SandboxService& service, agent::PreviewName name,
                          agent::Stream stream);

}  // namespace mayfly::api::http
