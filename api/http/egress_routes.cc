// A sandbox's egress policy, and what a policy would decide.

#include <nlohmann/json.hpp>

#include "agent/gateway/decision.h"
#include "api/http/handlers.h"

namespace mayfly::api::http {
namespace {

namespace gateway = agent::gateway;

gateway::Destination read_destination(const base::Value& body) {
  const auto host = gateway::canonical_host(body["host"].string());
  if (!host) {
    body["host"].reject("must be a host's name or an IP address, with no scheme or port");
  }
  gateway::Destination destination{.host = *host};
  if (const auto port = body.find("port")) {
    destination.port = port->integer<std::uint16_t>(1);
  }
  return destination;
}

}  // namespace

Task<> get_egress(Request& request) {
  const agent::SandboxInfo sandbox = co_await request.sandbox_info();
  co_await request.reply(to_json(sandbox.record->config.policy));
}

Task<> put_egress(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  const gateway::Policy policy = gateway::read_policy(body);
  co_await sandbox.set_policy(policy);
  co_await request.reply(to_json(policy));
}

Task<> post_egress_check(Request& request) {
  const base::Value body = co_await request.json();
  body.allow_only({"egress", "host", "port"});
  const auto policy = body.find("egress").transform(gateway::read_policy);
  const gateway::Decision decision =
      request.service.check_egress(request.context, policy, read_destination(body));
  const base::Json reply = {
      {"allowed", decision.allowed}, {"reason", decision.reason}, {"rule", decision.rule}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
