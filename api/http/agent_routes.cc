#include "api/http/agent_routes.h"

#include <nlohmann/json.hpp>

#include "agent/fleet/fleet.h"
#include "agent/runtime/usage.h"
#include "base/file.h"
#include "base/version.h"

namespace mayfly::api::http {

Task<> get_health(Request& request) {
  base::Json health = {{"version", base::version()}, {"accel", "kvm"}};
  if (request.agent.config().accel == agent::Accel::kEmulated) {
    health["accel"] = "emulated";
    health["warning"] = agent::kEmulatedWarning;
  }
  return request.reply(health);
}

Task<> get_description(Request& request) {
  static const std::string kText =
      base::read_file(agent::share_folder() / "api/openapi.json", base::kMiB);
  return request.exchange.reply_json(200, kText);
}

Task<> get_usage(Request& request) {
  const agent::Services& services = request.agent.services();
  const agent::Usage usage =
      agent::measure_usage(services.config.state_dir, services.runtime.pool().idle_vmms());
  return request.reply(
      {{"vms", usage.vms},
       {"sandboxes", request.agent.sandboxes().count(agent::SandboxStatus::kRunning)},
       {"descriptors", usage.descriptors},
       {"resident_bytes", usage.resident_bytes},
       {"files", usage.files},
       {"layers", services.files.layer_count()},
       {"pooled_vms", request.agent.services().runtime.pool().size()},
       {"fetched_bytes", services.fleet ? services.fleet->layers().fetched_bytes() : 0},
       {"spare_networks", services.runtime.networks().spares()},
       {"making_networks", services.runtime.networks().is_busy()}});
}

}  // namespace mayfly::api::http
