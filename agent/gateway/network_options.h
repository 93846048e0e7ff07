// What a new sandbox, or a call, asks of the network.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/gateway/policy.h"
#include "agent/gateway/secrets.h"
#include "agent/store/caller.h"

namespace mayfly::agent {

struct NetworkOptions {
  /// Without it, that of the snapshot, or else the agent's default.
  std::optional<gateway::Policy> policy;
  gateway::Secrets secrets;
  /// No network at all, not even one that refuses.
  bool unplugged = false;

  /// Throws unless the caller may ask for this, and it makes sense.
  void check(const Caller& caller) const;

  /// Adds the secrets' placeholders, and what makes runtimes trust the gateway. Call it with the
  /// request's own variables, before those that are inherited are added.
  void add_variables(std::map<std::string, std::string>& env) const;
};

/// For the audit record of a sandbox's or a call's start.
void add_network_details(base::Json& details, const gateway::Policy& policy,
                         const gateway::Secrets& secrets);

}  // namespace mayfly::agent
