// The parts of mayfly bench. Each times requests as a client sees them, interleaved so that their
// ratios are fair, and adds its figures to the report.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "api/cli/mcp/commands.h"
#include "base/json.h"

namespace mayfly::api::cli {

void add_bench(Command& mayfly);

using Milliseconds = std::chrono::duration<double, std::milli>;

/// The samples of one measurement, in milliseconds.
struct Series {
  std::string name;
  std::vector<double> samples;

  double median() const;
};

/// Makes a row of the report.
void to_json(base::Json& row, const Series& series);

double milliseconds_since(std::chrono::steady_clock::time_point start);

/// `round` counts from zero.
void show_round(std::string_view part, unsigned round, unsigned runs);

/// Waits for what follows a reply: a VM is destroyed, and the next VMM and network are made ready.
void let_agent_settle();

void bench_calls(unsigned runs, base::Json& report);
void bench_sandboxes(unsigned runs, base::Json& report);
/// The agent has to be on this machine, where the server runs.
void bench_network(unsigned runs, base::Json& report);
void bench_fleet(unsigned runs, const std::string& template_name, base::Json& report);
void bench_mcp(unsigned runs, McpOptions server, base::Json& report);

}  // namespace mayfly::api::cli
