// The part of mayfly bench on a wrapped MCP server.

#include <nlohmann/json.hpp>

#include "api/cli/bench/bench.h"
#include "api/cli/arguments.h"
#include "api/cli/local_agent.h"
#include "api/cli/mcp/connection.h"

namespace mayfly::api::cli {
namespace {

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

void bench_mcp(unsigned runs, McpOptions server, base::Json& report) {
  if (server.command.empty()) {
    server.command = {"node", "-e", kBareServer};
  }
  // This is the level at which servers are forked, and it leaves no sandbox behind.
  server.isolation = "session";
  McpOptions afresh = server;
  afresh.no_snapshot = true;
  const std::set<std::string> older = snapshots_of_servers();
  time_first_answer(server);
  std::set<std::string> made = snapshots_of_servers();
  std::erase_if(made, [&](const std::string& id) { return older.contains(id); });

  Series forked{"from its snapshot"};
  Series started{"started in a new sandbox"};
  for (unsigned round = 0; round < runs; ++round) {
    show_round("mcp", round, runs);
    forked.samples.push_back(time_first_answer(server));
    if (round % kRunsPerFreshStart == 0) {
      started.samples.push_back(time_first_answer(afresh));
    }
  }
  for (const std::string& id : made) {
    connect_to_agent().request("DELETE", kSnapshots.path_of(id));
  }
  let_agent_settle();
  report["mcp"] = {forked, started};
  report["times_faster"]["mcp_snapshot_than_new_sandbox"] = started.median() / forked.median();
}

}  // namespace mayfly::api::cli
