#include "api/cli/bench/bench.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <thread>

#include <nlohmann/json.hpp>

#include "api/cli/bench/statistics.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr unsigned kDefaultRuns = 30;
constexpr unsigned kDefaultSeconds = 60;
constexpr unsigned kDefaultSandboxes = 100;
constexpr std::chrono::milliseconds kSettleStep{250};
constexpr int kMaxSettleSteps = 8;

struct BenchPart {
  std::string_view name;
  std::function<void(unsigned runs, base::Json& report)> measure;
};

void print_table(std::string_view title, const base::Json& rows) {
  fmt::print("\n{:<38}{:>10}{:>10}{:>8}{:>6}\n", title, "p50 ms", "p99 ms", "spread", "runs");
  for (const base::Json& row : rows) {
    fmt::print("  {:<36}{:>10.2f}{:>10.2f}{:>7.0f}%{:>6}{}\n", row["name"].get<std::string>(),
               row["p50_ms"].get<double>(), row["p99_ms"].get<double>(),
               100 * row["spread"].get<double>(), row["runs"].get<int>(),
               row.contains("share")
                   ? fmt::format("{:>5.0f}% of the time", 100 * row["share"].get<double>())
                   : "");
  }
}

void print_network(const base::Json& rows, const base::Json& gateway) {
  print_table(fmt::format("Network, transfers of {} MiB", gateway["transfer_mib"].get<int>()),
              rows);
  fmt::print(
      "\nThe tap and the gateway add {:.2f} ms to a connection, and {:.2f} ms to a round trip.\n",
      gateway["added_ms"]["connection"].get<double>(),
      gateway["added_ms"]["round_trip"].get<double>());
  for (const std::string direction : {"download", "upload"}) {
    const base::Json& rates = gateway[direction + "_mib_per_second"];
    fmt::print("The gateway {}s {:.1f} MiB/s, and the guest's loopback {:.1f}.\n", direction,
               rates["gateway"].get<double>(), rates["guest_loopback"].get<double>());
  }
}

void print_report(const base::Json& report) {
  fmt::print("Host: {}\n", report["accel"] == "kvm" ? "hardware KVM" : "emulated");
  if (report.contains("restore")) {
    print_table("Restore step, base, pool off", report["restore"]);
    print_table("Request to result", report["first_result"]);
    fmt::print("\nWith the pool off, print(1) takes {} page faults and {} VM exits.\n",
               report["counts"]["page_faults"].get<std::uint64_t>(),
               report["counts"]["vm_exits"].get<std::uint64_t>());
    fmt::print("It is {:.1f} times faster than from a cold boot.\n",
               report["times_faster"]["than_cold_boot"].get<double>());
    fmt::print("The pandas job is {:.1f} times faster than in a new python3.\n",
               report["times_faster"]["than_new_python"].get<double>());
  }
  if (report.contains("sandboxes")) {
    print_table("Sandboxes, base", report["sandboxes"]);
    fmt::print(
        "\nWith ten times the RAM, a snapshot takes {:.2f} times as long (target: under 2).\n",
        report["times_as_long"]["snapshot_with_ten_times_the_ram"].get<double>());
    fmt::print(
        "A fork from a snapshot takes {:.2f} times as long as a create (target: at most 1.5).\n",
        report["times_as_long"]["fork_from_snapshot_as_create"].get<double>());
    fmt::print(
        "A create takes {:.2f} times as long with a network as without (target: at most 1.1).\n",
        report["times_as_long"]["create_with_network_as_without"].get<double>());
  }
  if (report.contains("network")) {
    print_network(report["network"], report["gateway"]);
  }
  if (report.contains("fleet")) {
    print_table("Forks in a fleet", report["fleet"]);
    fmt::print(
        "\nA first fork moves up to {:.2f} of the snapshot's own size (target: at most 1).\n",
        report["moved_over_snapshot_size"].get<double>());
    fmt::print("A second takes {:.2f} times as long as a local one (target: at most 1.25).\n",
               report["times_as_long"]["second_fork_as_local"].get<double>());
  }
  if (report.contains("mcp")) {
    print_table("A wrapped MCP server's first answer", report["mcp"]);
    fmt::print("\nIt comes {:.1f} times sooner from the snapshot (target: at least 5).\n",
               report["times_faster"]["mcp_snapshot_than_new_sandbox"].get<double>());
  }
}

[[noreturn]] void become_comparison(const BenchOptions& options) {
  const agent::Path peer = std::filesystem::absolute(agent::expand_home(*options.firecracker));
  base::check(::access(peer.c_str(), X_OK), "cannot run {}", base::printable(peer.string()));
  const std::string job = base::to_json_text(
      {{"firecracker", canonical(peer).string()},
       {"state_dir", absolute(agent::make_config(agent::local_settings()).state_dir).string()},
       {"only", options.only.value_or("")},
       {"runs", options.runs.value_or(kDefaultRuns)},
       {"template", base::fold(options.template_name.value_or("base"))},
       {"seconds", options.seconds.value_or(kDefaultSeconds)},
       {"sandboxes", options.sandboxes.value_or(kDefaultSandboxes)},
       {"json", options.json}});
  const std::string program = agent::install_folder() / "bin/mayfly-bench";
  ::execl(program.c_str(), program.c_str(), job.c_str(), nullptr);
  base::fail_errno("cannot run {}", program);
}

}  // namespace

double Series::percentile(double fraction) const { return cli::percentile(samples, fraction); }

base::Json Series::summary() const {
  return {{"name", name},
          {"runs", samples.size()},
          {"p50_ms", percentile(0.5)},
          {"p99_ms", percentile(0.99)},
          {"spread", spread(samples)}};
}

void let_agent_settle() {
  bool settled = false;
  for (int step = 0; !settled && step < kMaxSettleSteps; ++step) {
    const base::Value usage = connect_to_agent().ask("GET", "/v1/usage");
    settled = usage["vms"].integer<unsigned>() == usage["sandboxes"].integer<unsigned>() &&
              !usage["making_networks"].boolean();
    std::this_thread::sleep_for(kSettleStep);
  }
}

int bench(const BenchOptions& options) {
  if (options.firecracker) {
    become_comparison(options);
  }
  const std::string only = base::fold(options.only.value_or(""));
  if ((options.template_name && only != "fleet") || options.seconds || options.sandboxes) {
    base::fail(base::ErrorKind::kInvalid,
               "--template, --seconds and --sandboxes need --firecracker");
  }
  const std::array parts = {
      BenchPart{"calls", bench_calls}, BenchPart{"sandboxes", bench_sandboxes},
      BenchPart{"network", bench_network},
      BenchPart{"mcp", [&](unsigned runs, base::Json& to) { bench_mcp(runs, options.server, to); }},
      BenchPart{"fleet", [&](unsigned runs, base::Json& to) {
                  bench_fleet(runs, options.template_name.value_or("base"), to);
                }}};
  if (options.only && std::ranges::find(parts, only, &BenchPart::name) == parts.end()) {
    base::fail(base::ErrorKind::kInvalid,
               "--only takes calls, sandboxes, network, mcp or fleet, not \"{}\"",
               base::printable(*options.only));
  }
  base::Json report = {{"accel", connect_to_agent().ask("GET", "/healthz")["accel"].string()}};
  for (const auto& [name, measure] : parts) {
    if (options.only ? only == name : name != "fleet") {
      measure(options.runs.value_or(kDefaultRuns), report);
    }
  }
  clear_status();
  options.json ? print_json(report) : print_report(report);
  return 0;
}

}  // namespace mayfly::api::cli
