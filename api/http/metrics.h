// GET /metrics, in Prometheus's text format.
#pragma once

#include "api/http/routes.h"

namespace mayfly::api::http {

/// `status` is zero if the client left before there was a reply.
void count_request(const Route& route, int status, agent::Clock::duration time);

Task<> get_metrics(Request& request);

}  // namespace mayfly::api::http
