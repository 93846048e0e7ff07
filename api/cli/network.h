// Turns --allow and --secret into members of a request, and reports denied connections.
#pragma once

#include <string_view>
#include <vector>

#include "agent/gateway/denials.h"
#include "api/cli/flags/command.h"
#include "base/json.h"

namespace mayfly::api::cli {

/// Adds "egress" and "secrets", if they were asked for. Takes each secret's value out of our
/// environment, so that an agent that we start does not inherit it.
void add_network_details(base::Json& request, const NetworkFlags& options);

/// `remedy` is what to type in front of a rule.
std::string denial_line(const agent::gateway::Denial& denial, std::string_view remedy);
void show_denials(const std::vector<agent::gateway::Denial>& denials, std::string_view remedy);

}  // namespace mayfly::api::cli
