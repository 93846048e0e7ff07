#include "api/http/egress_routes.h"

#include <nlohmann/json.hpp>

#include "agent/gateway/decision.h"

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
  return request.reply(to_json(request.sandbox()->record().config.policy));
}

Task<> put_egress(Request& request) {
  const agent::SandboxRef sandbox = request.sandbox();
  const base::Value body = co_await request.json();
  const gateway::Policy policy = gateway::read_policy(body);
  co_await sandbox->set_policy(request.caller, policy);
  co_await request.reply(to_json(policy));
}

Task<> post_egress_check(Request& request) {
  const agent::Config& config = request.agent.config();
  const base::Value body = co_await request.json();
  body.allow_only({"egress", "host", "port"});
  const gateway::Policy policy =
      body.find("egress").transform(gateway::read_policy).value_or(config.default_policy);
  const gateway::Decision decision =
      decide(policy, config.gateway.host_rules, read_destination(body));
  const base::Json reply = {
      {"allowed", decision.allowed}, {"reason", decision.reason}, {"rule", decision.rule}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
