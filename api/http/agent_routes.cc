// What the agent says about itself.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "base/file.h"
#include "base/version.h"

namespace mayfly::api::http {

Task<> get_health(Request& request) {
  request.service.locate_wanted_host(request.context);
  base::Json health = {{"version", base::version()}, {"accel", "kvm"}};
  if (request.config().accel == agent::Accel::kEmulated) {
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
  const agent::HostStats stats = request.service.host(request.context).stats();
  return request.reply({{"vms", stats.process.vms},
                        {"sandboxes", stats.sandboxes.at(agent::SandboxStatus::kRunning)},
                        {"descriptors", stats.process.descriptors},
                        {"resident_bytes", stats.process.resident_bytes},
                        {"files", stats.process.files},
                        {"layers", stats.layers},
                        {"pooled_vms", stats.pooled_vms},
                        {"fetched_bytes", stats.fetched_bytes},
                        {"spare_networks", stats.spare_networks},
                        {"making_networks", stats.is_making_networks}});
}

}  // namespace mayfly::api::http
