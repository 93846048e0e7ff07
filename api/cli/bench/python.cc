// The part of mayfly bench that compares everyday Python jobs in a fresh VM with the same jobs in a
// hot interpreter: a session that has just run the job.

#include <cmath>
#include <span>
#include <thread>

#include <nlohmann/json.hpp>

#include "agent/net/base64.h"
#include "api/cli/bench/bench.h"
#include "api/cli/bench/python_jobs.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

/// A round has three dozen requests, so there is one for this many of the other parts' rounds.
constexpr unsigned kRunsPerPythonRound = 5;
/// A model takes longer than this to write its next call. A pooled VM uses the time.
constexpr std::chrono::seconds kThinkingTime{1};
constexpr std::string_view kOrdersFile = "orders.csv";

std::string orders_csv() {
  constexpr std::array kRegions = {"north", "south", "east", "west"};
  constexpr std::array kProducts = {"bolt", "cable", "drill", "glue", "hinge", "lamp", "saw"};
  constexpr std::array kCustomers = {"Ann", "bob", "CLEO", "dev", "Eli"};
  std::minstd_rand random;
  const auto pick = [&](const auto& names) { return names.at(random() % names.size()); };
  std::string text = "id,date,region,product,quantity,price,email\n";
  for (unsigned id = 1; id <= 300; ++id) {
    text += fmt::format("{},2025-{:02}-{:02},{}", id, 1 + id % 12, 1 + id % 28, pick(kRegions));
    text += fmt::format(",{}", pick(kProducts));
    text += fmt::format(",{},", 1 + random() % 9);
    text += id % 23 == 0 ? "" : fmt::format("{}.{:02}", 1 + random() % 60, id % 100);
    text += fmt::format(",{}{}@shop{}.example\n", pick(kCustomers), id % 40, id % 3);
  }
  return text;
}

struct Answer {
  double milliseconds = 0;
  std::string output;
  base::Json results;
};

Answer time_job(const PythonJob& job, const std::string& path, base::Json request) {
  request["code"] = job.code;
  const std::string body = base::to_json_text(request);
  const auto start = std::chrono::steady_clock::now();
  const base::Value reply = post(path, body);
  const double total = milliseconds_since(start);
  if (reply["exit_code"].integer<unsigned>() != 0) {
    base::fail(base::ErrorKind::kSystem, "the job \"{}\" failed: {}", job.name,
               base::printable(base::last_lines(reply["stderr"].string(), 1)));
  }
  return {total, reply["stdout"].string(), reply["results"].json()};
}

struct Comparison {
  PythonJob job;
  Series fresh;
  Series hot;
};

/// Adds a sample to each side. `cells` is the path that runs code in the session.
void compare_once(Comparison& comparison, const std::string& cells, const std::string& orders) {
  const PythonJob& job = comparison.job;
  let_agent_settle();
  std::this_thread::sleep_for(kThinkingTime);
  time_job(job, cells, {});
  const Answer hot = time_job(job, cells, {});

  base::Json request;
  if (job.code.contains(kOrdersFile)) {
    request["files"][kOrdersFile] = orders;
  }
  const Answer fresh = time_job(job, "/v1/run", request);
  if (fresh.output != hot.output || fresh.results != hot.results) {
    base::fail(base::ErrorKind::kSystem, "the job \"{}\" gave another result in a session",
               job.name);
  }
  comparison.hot.samples.push_back(hot.milliseconds);
  comparison.fresh.samples.push_back(fresh.milliseconds);
}

/// The geometric mean, in which a long job counts no more than a short one.
double mean_ratio(std::span<const Comparison> comparisons) {
  double sum = 0;
  for (const Comparison& each : comparisons) {
    sum += std::log(each.fresh.median() / each.hot.median());
  }
  return std::exp(sum / static_cast<double>(comparisons.size()));
}

}  // namespace

void bench_python(unsigned runs, base::Json& report) {
  const PostponedSignals signals;
  show_status("starting a session; code-interpreter is baked on first use");
  const Resource sandbox(create_sandbox({{"template", "code-interpreter"}}));
  const std::string orders = agent::to_base64(orders_csv());
  sandbox.exec(fmt::format("echo {} | base64 -d > {}", orders, kOrdersFile));
  const std::string sessions = sandbox.path() + "/repl/sessions";
  const std::string cells = fmt::format("{}/{}/run", sessions, post(sessions, "{}")["id"].string());

  std::vector<Comparison> comparisons;
  const auto add = [&](const PythonJob& job) {
    comparisons.push_back(
        {job, {fmt::format("{}, fresh VM", job.name)}, {fmt::format("{}, hot", job.name)}});
  };
  std::ranges::for_each(kPandasJobs, add);
  std::ranges::for_each(kChartJobs, add);

  // A template is pooled from its first call on.
  time_job({"print(1)", "print(1)"}, "/v1/run", {});
  const unsigned rounds = (runs + kRunsPerPythonRound - 1) / kRunsPerPythonRound;
  for (unsigned round = 0; round < rounds; ++round) {
    show_round("python", round, rounds);
    for (Comparison& comparison : comparisons) {
      compare_once(comparison, cells, orders);
    }
  }

  for (const Comparison& comparison : comparisons) {
    report["python"].push_back(comparison.fresh);
    report["python"].push_back(comparison.hot);
  }
  const std::span all(comparisons);
  report["times_as_long"]["pandas_in_fresh_vm_as_hot"] = mean_ratio(all.first(kPandasJobs.size()));
  report["times_as_long"]["chart_in_fresh_vm_as_hot"] = mean_ratio(all.last(kChartJobs.size()));
}

}  // namespace mayfly::api::cli
