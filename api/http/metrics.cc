#include "api/http/metrics.h"

#include <array>
#include <map>

#include "agent/runtime/usage.h"

namespace mayfly::api::http {
namespace {

constexpr std::array kBucketSeconds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                       0.25,  0.5,    1.0,   2.5,  10.0,  60.0};

struct Tally {
  std::map<int, std::uint64_t> by_status;
  std::array<std::uint64_t, kBucketSeconds.size()> no_longer_than{};
  std::uint64_t count = 0;
  double seconds = 0;
};

/// Labels come from the route table alone, so no client can add a series.
std::map<const Route*, Tally> tallies;

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string gauge(std::string_view name, std::string_view help, std::uint64_t value) {
  return heading(name, "gauge", help) + fmt::format("{} {}\n", name, value);
}

std::string request_metrics() {
  constexpr std::string_view kCounts = "mayfly_http_requests_total";
  constexpr std::string_view kTimes = "mayfly_http_request_duration_seconds";
  std::string counts = heading(kCounts, "counter", "Requests that have ended.");
  std::string times = heading(kTimes, "histogram", "From a request's headers to its reply's end.");
  for (const auto& [route, tally] : tallies) {
    const std::string labels = fmt::format(R"(method="{}",route="{}")", route->method, route->path);
    for (const auto& [status, count] : tally.by_status) {
      counts += fmt::format("{}{{{},status=\"{}\"}} {}\n", kCounts, labels, status, count);
    }
    for (std::size_t i = 0; i < kBucketSeconds.size(); ++i) {
      times += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", kTimes, labels, kBucketSeconds[i],
                           tally.no_longer_than[i]);
    }
    times +=
        fmt::format("{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_count{{{1}}} {2}\n{0}_sum{{{1}}} {3}\n",
                    kTimes, labels, tally.count, tally.seconds);
  }
  return counts + times;
}

}  // namespace

void count_request(const Route& route, int status, agent::Clock::duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  Tally& tally = tallies[&route];
  ++tally.by_status[status];
  ++tally.count;
  tally.seconds += seconds;
  for (std::size_t i = 0; i < kBucketSeconds.size(); ++i) {
    tally.no_longer_than[i] += seconds <= kBucketSeconds[i] ? 1 : 0;
  }
}

Task<> get_metrics(Request& request) {
  using enum agent::SandboxStatus;
  const agent::Services& services = request.agent.services();
  const agent::Admission& admission = services.runtime.admission();
  const agent::Usage usage =
      agent::measure_usage(services.config.state_dir, services.runtime.pool().idle_vmms());

  std::string text = heading("mayfly_sandboxes", "gauge", "Sandboxes, by status.");
  for (const auto status : {kRunning, kPaused, kFailed}) {
    text += fmt::format("mayfly_sandboxes{{status=\"{}\"}} {}\n", name_of(status),
                        request.agent.sandboxes().count(status));
  }
  text += gauge("mayfly_snapshots", "Snapshots.", request.agent.snapshots().size());
  text += gauge("mayfly_stored_bytes", "Sealed layers and kept templates.",
                services.files.total_bytes());
  text += gauge("mayfly_vms", "VMM processes that have a VM.", usage.vms);
  text += gauge("mayfly_vms_waiting", "VMs that wait for room.", admission.waiting());
  text += gauge("mayfly_vm_memory_bytes", "RAM of the running VMs.", admission.reserved());
  text += gauge("mayfly_vm_memory_limit_bytes", "RAM that they may have.", admission.budget());
  text += gauge("mayfly_spare_networks", "Network namespaces that wait for a VM.",
                services.runtime.networks().spares());
  text += gauge("process_open_fds", "The agent's descriptors.", usage.descriptors);
  text += gauge("process_resident_memory_bytes", "The agent's own memory.", usage.resident_bytes);
  return request.exchange.reply(200, "text/plain; version=0.0.4; charset=utf-8",
                                text + request_metrics());
}

}  // namespace mayfly::api::http
