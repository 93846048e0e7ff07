// What the agent says about itself.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "api/server/server.h"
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
  request.service.locate_wanted_host(request.context);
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

/// In Prometheus's text format.
Task<> get_metrics(Request& request) {
  const agent::HostStats stats = request.service.host(request.context).stats();
  std::string text = metric_heading("mayfly_sandboxes", "gauge", "Sandboxes, by status.");
  for (const auto& [status, count] : stats.sandboxes) {
    text += fmt::format("mayfly_sandboxes{{status=\"{}\"}} {}\n", name_of(status), count);
  }
  const auto gauge = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    text += metric_heading(name, "gauge", help) + fmt::format("{} {}\n", name, value);
  };
  gauge("mayfly_snapshots", "Snapshots.", stats.snapshots);
  gauge("mayfly_stored_bytes", "Sealed layers and kept templates.", stats.stored_bytes);
  gauge("mayfly_vms", "VMM processes that have a VM.", stats.process.vms);
  gauge("mayfly_vms_waiting", "VMs that wait for room.", stats.waiting_vms);
  gauge("mayfly_vm_memory_bytes", "RAM of the running VMs.", stats.memory_bytes);
  gauge("mayfly_vm_memory_limit_bytes", "RAM that they may have.", stats.memory_limit_bytes);
  gauge("mayfly_spare_networks", "Network namespaces that wait for a VM.", stats.spare_networks);
  gauge("process_open_fds", "The agent's descriptors.", stats.process.descriptors);
  gauge("process_resident_memory_bytes", "The agent's own memory.", stats.process.resident_bytes);
  return request.exchange.reply(200, "text/plain; version=0.0.4; charset=utf-8",
                                text + request_metrics());
}

}  // namespace mayfly::api::http
