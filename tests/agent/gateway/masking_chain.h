// A chain whose only filter hides one secret in replies.
#pragma once

#include "agent/gateway/filters/filter_chain.h"
#include "agent/gateway/masking/reply_mask.h"

namespace mayfly::tests {

inline agent::gateway::FilterChain chain_that_masks(std::string_view secret) {
  auto mask = std::make_unique<agent::gateway::ReplyMask>();
  mask->patterns().add_secret(secret, "placeholder");
  agent::gateway::Filters filters;
  filters.push_back(std::move(mask));
  return agent::gateway::FilterChain(std::move(filters));
}

/// Returns the request as the server gets it.
inline agent::Head send_request(agent::gateway::FilterChain& chain, agent::Head head) {
  agent::gateway::Part part{.head = std::move(head)};
  chain.filter_request(part);
  return std::move(part.head).value();
}

}  // namespace mayfly::tests
