// Counts requests by route, and reports them in Prometheus's text format.
#pragma once

#include "api/server/route.h"

namespace mayfly::api {

/// `status` is zero if the client left before there was a reply.
void count_request(const Route& route, int status, agent::Clock::duration time);

std::string request_metrics();

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help);

}  // namespace mayfly::api
