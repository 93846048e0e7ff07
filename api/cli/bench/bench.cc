#include "api/cli/bench/bench.h"

#include <unistd.h>

#include <set>
#include <thread>

#include <nlohmann/json.hpp>

#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr unsigned kDefaultIdleSandboxes = 500;
constexpr unsigned kDefaultRuns = 30;
constexpr unsigned kDefaultSeconds = 60;
constexpr unsigned kDefaultSandboxes = 100;
constexpr unsigned kDefaultScaleSeconds = 10;
constexpr unsigned kDefaultScaleSandboxes = 5000;
constexpr std::chrono::milliseconds kSettleStep{250};
constexpr int kMaxSettleSteps = 8;
/// Longer than baking a template, and short enough to clear up after a bench that was killed.
constexpr unsigned kTtlSeconds = 1800;
constexpr unsigned kCommandSeconds = 120;

struct BenchOptions {
  Command& command;
  std::optional<unsigned>& runs = command.count("--runs N", 10000, "Rounds (30)");
  OptionalText& only = command.add<OptionalText>(
      "--only PART",
      "calls, python, sandboxes, network, gateway, mcp, density, fleet or scale. "
      "With --firecracker, any of "
      "tiny,calls,rate,memory,fork,boot,io,gateway");
  OptionalText& firecracker =
      command.add<OptionalText>("--firecracker PATH", "Compare with this Firecracker instead");
  OptionalText& template_name =
      command.add<OptionalText>("--template NAME", "The comparison's guest (base)");
  std::optional<unsigned>& seconds =
      command.count("--seconds N", 3600, "How long its calls are sustained (60; for scale, 10)");
  std::optional<unsigned>& sandboxes =
      command.count("--sandboxes N", 100000, "How many it runs at once (100; for scale, 5000)");
  Words& setup_allow = command.add<Words>("--setup-allow RULE", "As for mayfly mcp wrap");
  std::optional<Words>& server = command.after_dashes();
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
  const auto faster = [&](const char* key) { return report["times_faster"][key].get<double>(); };
  const auto longer = [&](const char* key) { return report["times_as_long"][key].get<double>(); };
  if (report.contains("restore")) {
    print_table("Restore step, base, pool off", report["restore"]);
    print_table("Request to result", report["first_result"]);
    fmt::print(
        "\nWith the pool off, print(1) takes {} page faults and {} VM exits.\n"
        "It is {:.1f} times faster than from a cold boot.\n"
        "The pandas job is {:.1f} times faster than in a new python3.\n",
        report["counts"]["page_faults"].dump(), report["counts"]["vm_exits"].dump(),
        faster("than_cold_boot"), faster("than_new_python"));
  }
  if (report.contains("python")) {
    print_table("Everyday jobs, code-interpreter", report["python"]);
    fmt::print(
        "\nIn a fresh VM, a pandas job takes {:.2f} times as long as hot (target: at most 2.5).\n"
        "A chart takes {:.2f} times as long (target: at most 1.3).\n",
        longer("pandas_in_fresh_vm_as_hot"), longer("chart_in_fresh_vm_as_hot"));
  }
  if (report.contains("sandboxes")) {
    print_table("Sandboxes, base", report["sandboxes"]);
    fmt::print(
        "\nWith ten times the RAM, a snapshot takes {:.2f} times as long (target: under 2).\n"
        "A fork from a snapshot takes {:.2f} times as long as a create (target: at most 1.5).\n"
        "A create takes {:.2f} times as long with a network as without (target: at most 1.1).\n",
        longer("snapshot_with_ten_times_the_ram"), longer("fork_from_snapshot_as_create"),
        longer("create_with_network_as_without"));
    fmt::print(
        "A create takes {:.2f} times as long as a pooled call, and a fork from a snapshot {:.2f} "
        "(target: at most 1.5).\n",
        longer("create_as_pooled_call"), longer("fork_from_snapshot_as_pooled_call"));
  }
  if (report.contains("network")) {
    print_network(report["network"], report["gateway"]);
  }
  if (report.contains("density")) {
    const base::Json& idle = report["idle_sandboxes"];
    print_table(fmt::format("{} idle sandboxes", idle["count"].dump()), report["density"]);
    fmt::print(
        "\nEach takes {:.1f} MiB of the host's memory (target: at most 6), and is charged {:.1f}.\n"
        "A call beside them takes {:.2f} times as long (target: at most 1.25).\n",
        idle["host_mib_each"].get<double>(), idle["charged_mib_each"].get<double>(),
        longer("call_beside_idle_sandboxes"));
  }
  if (report.contains("fleet")) {
    print_table("Forks in a fleet", report["fleet"]);
    fmt::print(
        "\nA first fork moves up to {:.2f} of the snapshot's own size (target: at most 1).\n"
        "A second takes {:.2f} times as long as a local one (target: at most 1.25).\n",
        report["moved_over_snapshot_size"].get<double>(), longer("second_fork_as_local"));
  }
  if (report.contains("mcp")) {
    print_table("A wrapped MCP server's answer", report["mcp"]);
    fmt::print(
        "\nIts first comes {:.1f} times sooner from the snapshot (target: at least 5).\n"
        "Under --isolation call, one takes {:.2f} times as long as a call with the pool off "
        "(target: at most 2).\n",
        faster("mcp_snapshot_than_new_sandbox"), longer("mcp_isolated_call_as_pool_off"));
  }
}

/// For the comparison with Firecracker, or without one for the gateway or the scale part.
[[noreturn]] void exec_bench_program(const BenchOptions& options, Format format) {
  agent::Path peer;
  if (options.firecracker) {
    peer = std::filesystem::absolute(agent::expand_home(*options.firecracker));
    base::check(::access(peer.c_str(), X_OK), "cannot run {}", base::printable(peer.string()));
    peer = canonical(peer);
  }
  const unsigned seconds = peer.empty() ? kDefaultScaleSeconds : kDefaultSeconds;
  const unsigned sandboxes = peer.empty() ? kDefaultScaleSandboxes : kDefaultSandboxes;
  const std::string job =
      base::to_json_text({{"firecracker", peer.string()},
                          {"state_dir", absolute(agent::local_config().state_dir).string()},
                          {"only", options.only.value_or("")},
                          {"runs", options.runs.value_or(kDefaultRuns)},
                          {"template", base::fold(options.template_name.value_or("base"))},
                          {"seconds", options.seconds.value_or(seconds)},
                          {"sandboxes", options.sandboxes.value_or(sandboxes)},
                          {"json", format.json}});
  const std::string program = agent::install_folder() / "bin/mayfly-bench";
  ::execl(program.c_str(), program.c_str(), job.c_str(), nullptr);
  base::fail_errno("cannot run {}", program);
}

void bench(const BenchOptions& options, Format format) {
  const std::string only = base::fold(options.only.value_or(""));
  if (options.firecracker || only == "gateway" || (only == "scale" && !options.template_name)) {
    exec_bench_program(options, format);
  }
  if ((options.template_name && only != "fleet") || options.seconds ||
      (options.sandboxes && only != "density")) {
    base::fail(base::ErrorKind::kInvalid,
               "--template, --seconds and --sandboxes need --firecracker. The last two also go "
               "with --only scale, and the last with --only density");
  }
  const std::set<std::string> parts = {"calls", "python",  "sandboxes", "network",
                                       "mcp",   "density", "fleet"};
  if (options.only && !parts.contains(only)) {
    base::fail(base::ErrorKind::kInvalid,
               "--only takes calls, python, sandboxes, network, gateway, mcp, density, fleet or "
               "scale, not \"{}\"",
               base::printable(*options.only));
  }
  const unsigned runs = options.runs.value_or(kDefaultRuns);
  base::Json report = {{"accel", connect_to_agent().ask("GET", "/healthz")["accel"].string()}};
  if (only.empty() || only == "calls") {
    bench_calls(runs, report);
  }
  if (only.empty() || only == "python") {
    bench_python(runs, report);
  }
  if (only.empty() || only == "sandboxes") {
    bench_sandboxes(runs, report);
  }
  if (only.empty() || only == "network") {
    bench_network(runs, report);
  }
  if (only.empty() || only == "mcp") {
    bench_mcp(runs,
              {.command = options.server.value_or(Words()), .setup_allow = options.setup_allow},
              report);
  }
  if (only == "density") {
    bench_density(runs, options.sandboxes.value_or(kDefaultIdleSandboxes), report);
  }
  if (only == "fleet") {
    bench_fleet(runs, options.template_name.value_or("base"), report);
  }
  clear_status();
  format.json ? print_json(report) : print_report(report);
}

}  // namespace

void to_json(base::Json& row, const Series& series) {
  row = {{"name", series.name},
         {"runs", series.samples.size()},
         {"p50_ms", series.median()},
         {"p99_ms", percentile(series.samples, 0.99)},
         {"spread", spread(series.samples)}};
}

void show_round(std::string_view part, unsigned round, unsigned runs) {
  show_status(fmt::format("{}: round {} of {}", part, round + 1, runs));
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

void add_bench(Command& mayfly) {
  Command& command =
      mayfly.command("bench", "Time calls, sandboxes, the gateway and an MCP server");
  command.action(std::bind_front(bench, BenchOptions{command}));
  command.json().examples(
      {"mayfly bench --only sandboxes --runs 100",
       "mayfly bench --firecracker ./firecracker --only tiny,calls --json",
       "mayfly bench --only mcp -- npx -y @modelcontextprotocol/server-memory"});
}

base::Value post(const std::string& path, const std::string& body, const std::string& host) {
  if (PostponedSignals::is_pending()) {
    base::fail(base::ErrorKind::kSystem, "interrupted");
  }
  Client client = connect_to_agent();
  client.ask_for_host(host);
  return client.ask("POST", path, body);
}

Resource::~Resource() {
  try {
    connect_to_agent().request("DELETE", path());
  } catch (const std::exception& error) {
    show_message(fmt::format("cannot delete {}: {}", base::printable(id_), error.what()));
  }
}

std::string Resource::exec(const std::string& command) const {
  const auto reply =
      post(path() + "/exec",
           base::to_json_text({{"cmd", command}, {"timeout_seconds", kCommandSeconds}}));
  if (reply["exit_code"].integer<unsigned>() != 0) {
    base::fail(base::ErrorKind::kSystem, "a command of the benchmark failed: {}",
               base::printable(base::last_lines(reply["stderr"].string(), 1)));
  }
  return reply["stdout"].string();
}

std::string sandbox_request(base::Json fields) {
  fields.emplace("template", "base");
  fields["ttl_seconds"] = kTtlSeconds;
  fields["metadata"]["made_by"] = "mayfly bench";
  return base::to_json_text(fields);
}

base::Value create_sandbox(const base::Json& fields, const std::string& host) {
  return post(std::string(kSandboxes.path), sandbox_request(fields), host);
}

}  // namespace mayfly::api::cli
