// mayfly-bench JOB: what `mayfly bench` becomes with --firecracker or --only scale. It is a program
// of its own because it moves into a network namespace, is the first process of an emulated host,
// and holds an agent that runs no code.

#include <unistd.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "api/cli/output.h"
#include "bench/hosts.h"
#include "bench/report.h"
#include "bench/stand_in.h"

int main(int count, char** arguments) {
  using namespace mayfly;
  constexpr int kFailed = 125;
  try {
    if (count == 3 && arguments[1] == bench::kStandInAgentCommand) {
      bench::serve_with_stand_ins(arguments[2]);
      return 0;
    }
    if (count != 2) {
      api::cli::show_message("this program is a part of mayfly bench");
      return kFailed;
    }
    if (::getpid() == 1 && arguments[1][0] != '{') {
      bench::serve_in_emulated_host();
    }
    const auto job = base::Value::parse_json(arguments[1], "the job");
    const base::Json report = bench::compare(job);
    // A run takes long, so it gives both forms.
    const bool json = job["json"].boolean();
    fmt::print(json ? stderr : stdout, "{}", bench::report_text(report));
    if (json) {
      fmt::print("{}\n", base::to_json_text(report, 2));
    }
    const auto has_failed = [](const base::Json& part) { return part.contains("error"); };
    return std::ranges::any_of(report["parts"], has_failed) ? kFailed : 0;
  } catch (const std::exception& error) {
    api::cli::show_message(error.what());
    return kFailed;
  }
}
