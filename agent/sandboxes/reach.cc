#include "agent/sandboxes/reach.h"

#include <nlohmann/json.hpp>

#include "agent/keys/keys.h"
#include "protocol/guest.h"

namespace mayfly::agent {

void Reach::check(const Caller& caller) const {
  if (yardstick) {
    require_operator(caller, "ask for a yardstick");
  }
  if (!policy && secrets.empty()) {
    return;
  }
  require(caller, Scope::kEgress);
  if (unplugged) {
    base::fail(base::ErrorKind::kInvalid,
               "\"network\" cannot be false together with \"egress\" or \"secrets\"");
  }
}

void Reach::add_variables(std::map<std::string, std::string>& env) const {
  for (const egress::Secret& secret : secrets) {
    if (!env.emplace(secret.name, egress::placeholder_for(secret.name)).second) {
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

void add_reach(base::Json& details, const egress::Policy& policy, const egress::Secrets& secrets) {
  if (policy.allows_anything()) {
    details["egress"] = to_json(policy);
  }
  if (!secrets.empty()) {
    details["secrets"] = describe(secrets);
  }
}

}  // namespace mayfly::agent
