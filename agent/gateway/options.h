// The operator's settings for the gateway, which hold for every sandbox.
#pragma once

#include <cstdint>

#include "agent/gateway/decision.h"
#include "base/units.h"

namespace mayfly::agent::gateway {

/// What one sandbox may do through the gateway.
struct Limits {
  std::uint64_t connections = 256;
  /// A second's worth may come at once.
  std::uint64_t connections_per_second = 200;
  /// Over the sandbox's whole life.
  std::uint64_t sent_bytes = base::kGiB;
};

struct Options {
  HostRules host_rules;
  Limits limits;
};

}  // namespace mayfly::agent::gateway
