// What the agent says about itself.

#include <nlohmann/json.hpp>

#include "agent/async/stall_detector.h"
#include "api/http/handlers.h"
#include "api/server/server.h"
#include "base/file.h"
#include "base/version.h"

namespace mayfly::api::http {
namespace {

std::string loop_metrics() {
  using Seconds = std::chrono::duration<double>;
  const auto metric = [](const char* name, const char* type, const char* help, auto value) {
    return metric_heading(name, type, help) + fmt::format("{} {}\n", name, value);
  };
  const agent::LoopTimes times = agent::loop_times();
  return metric("mayfly_loop_longest_turn_seconds", "gauge",
                "The longest turn of the agent's loop since it started.",
                Seconds(times.longest_turn).count()) +
         metric("mayfly_loop_stalls_total", "counter", "Turns that took too long.", times.stalls) +
         metric("mayfly_loop_busy_seconds_total", "counter", "The time that all turns took.",
                Seconds(times.busy).count());
}

}  // namespace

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
  const agent::HostHandle host = request.service.host(request.context);
  const agent::FileCounts counts = co_await host.count_files();
  const agent::HostStats stats = co_await host.stats();
  const base::Json usage = {{"vms", stats.vms},
                            {"sandboxes", stats.sandboxes.at(agent::SandboxStatus::kRunning)},
                            {"descriptors", stats.process.descriptors},
                            {"resident_bytes", stats.process.resident_bytes},
                            {"vm_memory_bytes", stats.memory_bytes},
                            {"available_bytes", stats.available_bytes},
                            {"files", counts.files},
                            {"layers", counts.layers},
                            {"pooled_vms", stats.pooled_vms},
                            {"fetched_bytes", stats.fetched_bytes},
                            {"spare_networks", stats.spare_networks},
                            {"making_networks", stats.is_making_networks}};
  co_await request.reply(usage);
}

/// In Prometheus's text format.
Task<> get_metrics(Request& request) {
  const agent::HostHandle host = request.service.host(request.context);
  const agent::HostStats stats = co_await host.stats();
  std::string text = metric_heading("mayfly_sandboxes", "gauge", "Sandboxes, by status.");
  for (const auto& [status, count] : stats.sandboxes) {
    text += fmt::format("mayfly_sandboxes{{status=\"{}\"}} {}\n", name_of(status), count);
  }
  const auto gauge = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    text += metric_heading(name, "gauge", help) + fmt::format("{} {}\n", name, value);
  };
  gauge("mayfly_snapshots", "Snapshots.", stats.snapshots);
  gauge("mayfly_stored_bytes", "Sealed layers and kept templates.", stats.stored_bytes);
  gauge("mayfly_vms", "VMM processes that have a VM.", stats.vms);
  gauge("mayfly_vms_waiting", "VMs that wait for room.", stats.waiting_vms);
  gauge("mayfly_vms_held", "VMs that wait for room to grow.", stats.held_vms);
  gauge("mayfly_vm_memory_bytes", "What the host holds for tenants' VMs.", stats.memory_bytes);
  gauge("mayfly_vm_memory_charged_bytes", "The same with headroom, and with the pool.",
        stats.memory_charged_bytes);
  gauge("mayfly_vm_memory_limit_bytes", "The setting memory-mib.", stats.memory_limit_bytes);
  gauge("mayfly_vm_memory_usable_bytes", "The same, or less if the host has less to give.",
        stats.memory_usable_bytes);
  text += metric_heading("mayfly_memory_pressure_total", "counter", "Steps taken to make room.");
  for (const auto& [step, count] : {std::pair("pause", stats.pressure.pauses),
                                    {"spill", stats.pressure.spills},
                                    {"hold", stats.pressure.holds}}) {
    text += fmt::format("mayfly_memory_pressure_total{{step=\"{}\"}} {}\n", step, count);
  }
  gauge("mayfly_spare_networks", "Network namespaces that wait for a VM.", stats.spare_networks);
  gauge("process_open_fds", "The agent's descriptors.", stats.process.descriptors);
  gauge("process_resident_memory_bytes", "The agent's own memory.", stats.process.resident_bytes);
  text += loop_metrics() + request_metrics();
  co_await request.exchange.reply(200, "text/plain; version=0.0.4; charset=utf-8", std::move(text));
}

}  // namespace mayfly::api::http
