// Whether a sandbox may connect somewhere. Nothing here touches the network.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "agent/gateway/policy.h"

namespace mayfly::agent::gateway {

inline constexpr std::string_view kHostName = "host.mayfly.internal";

/// The operator's rules, which hold for every sandbox.
struct HostRules {
  std::vector<Rule> block;
  /// From add-host. kHostName is one too, whether or not it is listed.
  std::map<std::string, Address> added_hosts;
};

/// Nothing for a name that is neither added nor kHostName.
std::optional<Address> added_address(const HostRules& host, const std::string& name);

struct Decision {
  bool allowed = false;
  /// The text of the rule that decided; "default" if none did, and "built-in" for a fixed one.
  std::string rule;
  /// A sentence for a person or a model. For a refusal, it says what to allow, if anything helps.
  std::string reason;
};

template <typename... Args>
Decision refusal(std::string rule, fmt::format_string<Args...> format, Args&&... args) {
  return {.rule = std::move(rule), .reason = fmt::format(format, std::forward<Args>(args)...)};
}

/// Before the name is resolved. With port zero: whether the name is allowed at any port.
Decision decide(const Policy& policy, const HostRules& host, const Destination& destination);

/// The final decision, on the address that is about to be dialled. It includes the one above.
Decision decide(const Policy& policy, const HostRules& host, const Destination& destination,
                const ResolvedAddress& found);

/// On a host that the guest presents inside a connection, as TLS's server name or HTTP's Host. For
/// a name, it must be that name. For an address, it must not be blocked.
Decision decide_presented(const Policy& policy, const HostRules& host,
                          const Destination& destination, std::string_view presented);

}  // namespace mayfly::agent::gateway
