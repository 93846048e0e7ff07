// What a new sandbox, or a call, asks of the network.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/egress/policy.h"
#include "agent/egress/secrets.h"
#include "agent/keys/caller.h"

namespace mayfly::agent {

struct Reach {
  /// Without it, that of the snapshot, or else the agent's default.
  std::optional<egress::Policy> policy;
  egress::Secrets secrets;
  /// No network at all, not even one that refuses.
  bool unplugged = false;
  /// For mayfly bench: see Gateway::offer_yardstick().
  bool yardstick = false;

  /// Throws unless the caller may ask for this, and it makes sense.
  void check(const Caller& caller) const;

  /// Adds the secrets' placeholders, and what makes runtimes trust the gateway. Call it with the
  /// request's own variables, before those that are inherited are added.
  void add_variables(std::map<std::string, std::string>& env) const;
};

/// For the audit record of a sandbox's or a call's start.
void add_reach(base::Json& details, const egress::Policy& policy, const egress::Secrets& secrets);

}  // namespace mayfly::agent
