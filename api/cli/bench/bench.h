// The parts of mayfly bench. Each times requests as a client sees them, interleaved so that their
// ratios are fair, and adds its figures to the report.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "api/cli/arguments.h"
#include "api/cli/bench/statistics.h"
#include "api/cli/mcp/options.h"
#include "api/cli/signals.h"
#include "base/json.h"

namespace mayfly::api::cli {

void add_bench(Command& mayfly);

using Milliseconds = std::chrono::duration<double, std::milli>;

/// The samples of one measurement, in milliseconds.
struct Series {
  std::string name;
  std::vector<double> samples;

  double median() const { return percentile(samples, 0.5); }
};

/// Makes a row of the report.
void to_json(base::Json& row, const Series& series);

inline double milliseconds_since(std::chrono::steady_clock::time_point start) {
  return Milliseconds(std::chrono::steady_clock::now() - start).count();
}

/// `round` counts from zero.
void show_round(std::string_view part, unsigned round, unsigned runs);

/// Waits for what follows a reply: a VM is destroyed, and the next VMM and network are made ready.
void let_agent_settle();

/// Under PostponedSignals, a request runs to its end, so what it makes is known and can be deleted.
/// The next one then throws. `host` is for a fleet.
base::Value post(const std::string& path, const std::string& body, const std::string& host = {});

inline constexpr const char* kWriteMebibyte = "head -c 1048576 /dev/urandom > written";

/// A sandbox or a snapshot, which is deleted with this object.
class Resource {
 public:
  explicit Resource(const base::Value& reply) : id_(reply["id"].string()) {}
  Resource(const Resource&) = delete;
  ~Resource();

  const std::string& id() const { return id_; }
  std::string path() const {
    return (kSnapshots.is_id(id_) ? kSnapshots : kSandboxes).path_of(id_);
  }

  /// Returns the command's output, and throws if it fails.
  std::string exec(const std::string& command) const;

 private:
  std::string id_;
};

/// The request for a sandbox with these fields, by default of the base template.
std::string sandbox_request(base::Json fields);
base::Value create_sandbox(const base::Json& fields, const std::string& host = {});

/// The time of print(1) on the base template, once the agent has settled.
double time_call(bool uses_pool);

void bench_calls(unsigned runs, base::Json& report);
void bench_python(unsigned runs, base::Json& report);
void bench_sandboxes(unsigned runs, base::Json& report);
void bench_density(unsigned runs, unsigned count, base::Json& report);
/// The agent has to be on this machine, where the server runs.
void bench_network(unsigned runs, base::Json& report);
void bench_fleet(unsigned runs, const std::string& template_name, base::Json& report);
void bench_mcp(unsigned runs, McpOptions server, base::Json& report);

}  // namespace mayfly::api::cli
