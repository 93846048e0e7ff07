#include "agent/gateway/network_options.h"

#include <nlohmann/json.hpp>

#include "agent/store/keys.h"
#include "protocol/guest.h"

namespace mayfly::agent {

void NetworkOptions::check(const Caller& caller) const {
  if (!policy && secrets.empty()) {
    return;
  }
  require(caller, Scope::kEgress);
  if (unplugged) {
    base::fail(base::ErrorKind::kInvalid,
               "\"network\" cannot be false together with \"egress\" or \"secrets\"");
  }
}

void NetworkOptions::add_variables(std::map<std::string, std::string>& env) const {
  for (const gateway::Secret& secret : secrets) {
    if (!env.emplace(secret.name, gateway::placeholder_for(secret.name)).second) {
      base::fail(base::ErrorKind::kInvalid, "{} is in both \"env\" and \"secrets\"", secret.name);
    }
  }
  if (!secrets.empty()) {
    // Otherwise uv, httpx, Node, Requests and pip trust only lists of their own.
    for (const char* name : {"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"}) {
      env.emplace(name, protocol::guest::kTrustedFile);
    }
  }
}

void add_network_details(base::Json& details, const gateway::Policy& policy,
                         const gateway::Secrets& secrets) {
  if (policy.allows_anything()) {
    details["egress"] = to_json(policy);
  }
  if (!secrets.empty()) {
    details["secrets"] = describe(secrets);
  }
}

}  // namespace mayfly::agent
