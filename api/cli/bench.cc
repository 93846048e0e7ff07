// mayfly bench: times calls as a client sees them, interleaved so that their ratios are fair.

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <thread>

#include <nlohmann/json.hpp>

#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/http/run_reply.h"

namespace mayfly::api::cli {
namespace {

using namespace std::chrono_literals;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::string_view kPandasJob = R"(import pandas as pd
table = pd.DataFrame({"key": [n % 10 for n in range(1000)], "value": range(1000)})
print(table.groupby("key")["value"].sum().max())
)";

/// The baselines take seconds each, so they run in only one round out of this many.
constexpr unsigned kBaselineEvery = 5;

constexpr auto kSettleStep = 250ms;
constexpr int kMaxSettleSteps = 8;

struct Series {
  std::string name;
  std::vector<double> samples;

  /// By nearest rank, so p99 of fewer than 100 samples is the slowest.
  double percentile(double fraction) const {
    std::vector<double> sorted = samples;
    std::ranges::sort(sorted);
    return sorted.at(static_cast<std::size_t>(std::ceil(fraction * sorted.size())) - 1);
  }
};

struct Job {
  Series times;
  base::Json request;
  std::string_view output;
  bool is_baseline = false;
  bool follows_at_once = false;
};

enum JobIndex : std::uint8_t {
  kPrint,
  kPrintAtOnce,
  kPrintDefault,
  kPrintCold,
  kPandas,
  kPandasNew,
  kJobCount
};
using Jobs = std::array<Job, kJobCount>;

Jobs make_jobs() {
  const std::string in_new_python = fmt::format("python3 - <<'END'\n{}END\n", kPandasJob);
  return {{
      {{"print(1), base"}, {{"code", "print(1)"}, {"template", "base"}}, "1\n"},
      {.times = {"print(1), base, right after a call"},
       .request = {{"code", "print(1)"}, {"template", "base"}},
       .output = "1\n",
       .follows_at_once = true},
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

struct Sample {
  Milliseconds total;
  agent::Timings timings;
};

/// After its reply, the last call's VM is destroyed and the next blank VMM is started.
void let_agent_settle() {
  bool has_vms = true;
  for (int step = 0; has_vms && step < kMaxSettleSteps; ++step) {
    const std::string usage = connect_to_agent().request("GET", "/v1/usage");
    has_vms = base::Value::parse_json(usage, "the usage")["vms"].integer<unsigned>() > 0;
    std::this_thread::sleep_for(kSettleStep);
  }
}

Sample measure(const Job& job) {
  if (!job.follows_at_once) {
    let_agent_settle();
  }
  const std::string request = base::to_json_text(job.request);
  const auto start = std::chrono::steady_clock::now();
  const std::string body = connect_to_agent().request("POST", "/v1/run", request);
  const Milliseconds total = std::chrono::steady_clock::now() - start;

  const auto reply = base::Value::parse_json(body, "the reply");
  if (reply["stdout"].string() != job.output) {
    base::fail(base::ErrorKind::kSystem, "{} gave a wrong result: {}", job.times.name, body);
  }
  return {total, http::read_outcome(reply).timings};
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

base::Json summarise(const Series& series) {
  return {{"name", series.name},
          {"runs", series.samples.size()},
          {"p50_ms", series.percentile(0.5)},
          {"p99_ms", series.percentile(0.99)}};
}

base::Json make_report(const Jobs& jobs, const std::vector<Series>& restore) {
  const auto health =
      base::Value::parse_json(connect_to_agent().request("GET", "/healthz"), "/healthz");
  const auto ratio = [&](JobIndex slow, JobIndex fast) {
    return jobs[slow].times.percentile(0.5) / jobs[fast].times.percentile(0.5);
  };
  base::Json report = {{"accel", health["accel"].string()},
                       {"times_faster",
                        {{"than_cold_boot", ratio(kPrintCold, kPrint)},
                         {"than_new_python", ratio(kPandasNew, kPandas)}}}};
  for (const Series& series : restore) {
    report["restore"].push_back(summarise(series));
  }
  for (const Job& job : jobs) {
    report["first_result"].push_back(summarise(job.times));
  }
  return report;
}

void print_table(std::string_view title, const base::Json& rows) {
  fmt::print("\n{:<38}{:>10}{:>10}{:>6}\n", title, "p50 ms", "p99 ms", "runs");
  for (const base::Json& row : rows) {
    fmt::print("  {:<36}{:>10.2f}{:>10.2f}{:>6}\n", row["name"].get<std::string>(),
               row["p50_ms"].get<double>(), row["p99_ms"].get<double>(), row["runs"].get<int>());
  }
}

void print_report(const base::Json& report) {
  fmt::print("Host: {}\n", report["accel"] == "kvm" ? "hardware KVM" : "emulated");
  print_table("Restore step, base", report["restore"]);
  print_table("Request to result", report["first_result"]);
  fmt::print("\nprint(1) is {:.1f} times faster than from a cold boot.\n",
             report["times_faster"]["than_cold_boot"].get<double>());
  fmt::print("The pandas job is {:.1f} times faster than in a new python3.\n",
             report["times_faster"]["than_new_python"].get<double>());
}

}  // namespace

int bench(const BenchOptions& options) {
  Jobs jobs = make_jobs();
  for (const Job& job : jobs) {
    show_status("warming up: " + job.times.name);
    measure(job);
  }

  std::vector<Series> restore;
  for (unsigned round = 0; round < options.runs; ++round) {
    if (round % kBaselineEvery == 0) {
      show_status(fmt::format("round {} of {}", round + 1, options.runs));
    }
    for (Job& job : jobs) {
      if (job.is_baseline && round % kBaselineEvery != 0) {
        continue;
      }
      const Sample sample = measure(job);
      job.times.samples.push_back(sample.total.count());
      if (&job == &jobs[kPrint]) {
        record_restore(sample.timings, restore);
      }
    }
  }
  clear_status();

  const base::Json report = make_report(jobs, restore);
  if (options.json) {
    fmt::print("{}\n", base::to_json_text(report, 2));
  } else {
    print_report(report);
  }
  return 0;
}

}  // namespace mayfly::api::cli
