// The parts of mayfly bench that time a first result: of a one-shot call, and of a wrapped MCP
// server.

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <set>

#include <nlohmann/json.hpp>

#include "api/cli/bench/bench.h"
#include "api/cli/local_agent.h"
#include "api/cli/mcp/connection.h"
#include "api/cli/output.h"
#include "api/wire/run_reply.h"

namespace mayfly::api::cli {
namespace {

constexpr std::string_view kPandasJob = R"(import pandas as pd
table = pd.DataFrame({"key": [n % 10 for n in range(1000)], "value": range(1000)})
print(table.groupby("key")["value"].sum().max())
)";

/// The baselines take seconds each, so they run in only one round out of this many.
constexpr unsigned kBaselineEvery = 5;

struct Job {
  Series times;
  base::Json request;
  std::string_view output;
  bool is_baseline = false;
  bool follows_at_once = false;
};

std::array<Job, 7> make_jobs() {
  const std::string in_new_python = fmt::format("python3 - <<'END'\n{}END\n", kPandasJob);
  return {{
      {{"print(1), base"}, {{"code", "print(1)"}, {"template", "base"}}, "1\n"},
      {.times = {"print(1), base, right after a call"},
       .request = {{"code", "print(1)"}, {"template", "base"}},
       .output = "1\n",
       .follows_at_once = true},
      {{"print(1), base, pool off"},
       {{"code", "print(1)"}, {"template", "base"}, {"pool", false}},
       "1\n"},
      {{"print(1), code-interpreter"}, {{"code", "print(1)"}}, "1\n"},
      {{"print(1), base from a cold boot"},
       {{"code", "print(1)"}, {"template", "base"}, {"boot_mode", "cold"}},
       "1\n",
       true},
      {{"pandas job"}, {{"code", kPandasJob}}, "50400\n"},
      {{"pandas job in a new python3"},
       {{"code", in_new_python}, {"language", "shell"}, {"timeout_seconds", 300}},
       "50400\n",
       true},
  }};
}

/// Returns the call's time in milliseconds, and its phases.
std::pair<double, agent::Timings> measure(const Job& job) {
  if (!job.follows_at_once) {
    let_agent_settle();
  }
  const std::string request = base::to_json_text(job.request);
  const auto start = std::chrono::steady_clock::now();
  const std::string body = connect_to_agent().request("POST", "/v1/run", request);
  const double total = milliseconds_since(start);

  const auto reply = base::Value::parse_json(body, "the reply");
  if (reply["stdout"].string() != job.output) {
    base::fail(base::ErrorKind::kSystem, "{} gave a wrong result: {}", job.times.name, body);
  }
  return {total, read_outcome(reply).timings};
}

/// The first series is the whole restore step, and the others add up to it.
void record_restore(const agent::Timings& timings, std::vector<Series>& restore) {
  const auto add = [&](const std::string& name, Milliseconds time) {
    auto series = std::ranges::find(restore, name, &Series::name);
    (series == restore.end() ? restore.emplace_back(Series{name}) : *series)
        .samples.push_back(time.count());
  };
  add("total", timings.start);
  auto outside_phases = timings.start;
  for (const auto& phase : timings.phases) {
    outside_phases -= phase.duration;
  }
  add("hand_over", outside_phases);
  for (const auto& phase : timings.phases) {
    add(phase.name, phase.duration);
  }
}

double sum_of(const Series& series) {
  return std::reduce(series.samples.begin(), series.samples.end());
}

/// Counting slows a call down, so the call that counts is not one of those that are timed.
base::Json count_events(base::Json request) {
  request["counters"] = true;
  const auto timings =
      connect_to_agent().ask("POST", "/v1/run", base::to_json_text(request))["timings"];
  return {{"page_faults", timings["page_faults"].json()}, {"vm_exits", timings["vm_exits"].json()}};
}

/// It loads no SDK, so no real server starts sooner.
constexpr const char* kBareServer = R"(
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, params } = JSON.parse(line);
  const result = { ...params, serverInfo: { name: "bare", version: "1" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});)";

/// Starting a real server takes long in the emulated host.
constexpr unsigned kRunsPerFreshStart = 5;

double time_first_answer(const McpOptions& server) {
  McpPlan plan(server);
  let_agent_settle();
  const auto start = std::chrono::steady_clock::now();
  McpConnection connection(std::move(plan));
  connection.initialize();
  return milliseconds_since(start);
}

/// Under `call`, the fork that answers has to repeat the handshake first, as for a tool. No tool is
/// called, since the server may be the user's.
double time_later_answer(McpConnection& connection) {
  let_agent_settle();
  const auto start = std::chrono::steady_clock::now();
  connection.ask("tools/list", "{}");
  return milliseconds_since(start);
}

std::set<std::string> snapshots_of_servers() {
  std::set<std::string> ids;
  for (const base::Value& snapshot : connect_to_agent().ask("GET", kSnapshots.path).items()) {
    if (snapshot.find("purpose")) {
      ids.insert(snapshot["id"].string());
    }
  }
  return ids;
}

}  // namespace

double time_call(bool uses_pool) {
  const Job job{
      {"print(1)"}, {{"code", "print(1)"}, {"template", "base"}, {"pool", uses_pool}}, "1\n"};
  return measure(job).first;
}

void bench_calls(unsigned runs, base::Json& report) {
  auto jobs = make_jobs();
  const auto& [pooled, at_once, pool_off, interpreter, cold, pandas, new_python] = jobs;
  for (const Job& job : jobs) {
    if (!job.is_baseline) {
      show_status("warming up: " + job.times.name);
      measure(job);
    }
  }

  std::vector<Series> restore;
  for (unsigned round = 0; round < runs; ++round) {
    if (round % kBaselineEvery == 0) {
      show_round("calls", round, runs);
    }
    for (Job& job : jobs) {
      if (job.is_baseline && round % kBaselineEvery != 0) {
        continue;
      }
      const auto [total, timings] = measure(job);
      job.times.samples.push_back(total);
      if (&job == &pool_off) {
        record_restore(timings, restore);
      }
    }
  }

  report["times_faster"] = {{"than_cold_boot", cold.times.median() / pool_off.times.median()},
                            {"than_new_python", new_python.times.median() / pandas.times.median()}};
  for (const Series& series : restore) {
    report["restore"].push_back(series);
    report["restore"].back()["share"] = sum_of(series) / sum_of(restore.front());
  }
  for (const Job& job : jobs) {
    report["first_result"].push_back(job.times);
  }
  report["counts"] = count_events(pool_off.request);
}

void bench_mcp(unsigned runs, McpOptions server, base::Json& report) {
  if (server.command.empty()) {
    server.command = {"node", "-e", kBareServer};
  }
  // This is the level at which servers are forked, and it leaves no sandbox behind.
  server.isolation = "session";
  McpOptions afresh = server;
  afresh.no_snapshot = true;
  McpOptions for_each_call = server;
  for_each_call.isolation = "call";
  const std::set<std::string> older = snapshots_of_servers();
  time_first_answer(server);
  McpConnection connection{McpPlan(for_each_call)};
  connection.initialize();
  time_later_answer(connection);
  time_call(false);
  std::set<std::string> made = snapshots_of_servers();
  std::erase_if(made, [&](const std::string& id) { return older.contains(id); });

  Series forked{"from its snapshot"};
  Series started{"started in a new sandbox"};
  Series isolated{"tools/list under --isolation call"};
  Series pool_off{"print(1), base, pool off"};
  for (unsigned round = 0; round < runs; ++round) {
    show_round("mcp", round, runs);
    forked.samples.push_back(time_first_answer(server));
    isolated.samples.push_back(time_later_answer(connection));
    pool_off.samples.push_back(time_call(false));
    if (round % kRunsPerFreshStart == 0) {
      started.samples.push_back(time_first_answer(afresh));
    }
  }
  for (const std::string& id : made) {
    connect_to_agent().request("DELETE", kSnapshots.path_of(id));
  }
  let_agent_settle();
  report["mcp"] = {forked, started, isolated, pool_off};
  report["times_as_long"]["mcp_isolated_call_as_pool_off"] = isolated.median() / pool_off.median();
  report["times_faster"]["mcp_snapshot_than_new_sandbox"] = started.median() / forked.median();
}

}  // namespace mayfly::api::cli
