// The part of mayfly bench on forks across hosts. Every timed fork is made by the agent that we
// talk to, so none is forwarded.

#include <nlohmann/json.hpp>

#include "api/cli/bench/bench.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "base/error.h"

namespace mayfly::api::cli {
namespace {

base::Value snapshot_on(const std::string& host, const std::string& template_name) {
  const Resource parent(create_sandbox({{"template", template_name}}, host));
  parent.exec(kWriteMebibyte);
  return post(parent.path() + "/snapshots", "{}");
}

double time_fork(const std::string& host, const Resource& snapshot) {
  let_agent_settle();
  const auto start = std::chrono::steady_clock::now();
  const Resource child(create_sandbox({{"from_snapshot", snapshot.id()}}, host));
  return Milliseconds(std::chrono::steady_clock::now() - start).count();
}

std::uint64_t bytes_fetched() {
  return connect_to_agent().ask("GET", "/v1/usage")["fetched_bytes"].integer<std::uint64_t>();
}

}  // namespace

void bench_fleet(unsigned runs, const std::string& template_name, base::Json& report) {
  std::string here;
  std::string there;
  for (const base::Value& host : connect_to_agent().ask("GET", "/v1/hosts").items()) {
    (host["self"].boolean() ? here : there) = host["id"].string();
  }
  if (there.empty()) {
    base::fail(base::ErrorKind::kConflict, "the fleet has only one host");
  }
  const PostponedSignals signals;
  show_status("moving the template; its first upload can take minutes");
  const Resource local(snapshot_on(here, template_name));
  const Resource earlier(snapshot_on(there, template_name));
  time_fork(here, earlier);

  Series first{"first fork of another host's"};
  Series second{"second fork of it"};
  Series own{"fork of this host's own"};
  std::vector<double> moved;
  for (unsigned round = 0; round < runs; ++round) {
    show_round("fleet", round, runs);
    const base::Value taken = snapshot_on(there, template_name);
    const Resource remote(taken);
    const std::uint64_t before = bytes_fetched();
    first.samples.push_back(time_fork(here, remote));
    moved.push_back(static_cast<double>(bytes_fetched() - before) / taken["size_bytes"].number());
    second.samples.push_back(time_fork(here, remote));
    own.samples.push_back(time_fork(here, local));
  }
  report["fleet"] = {first, second, own};
  report["moved_over_snapshot_size"] = std::ranges::max(moved);
  report["times_as_long"]["second_fork_as_local"] = second.median() / own.median();
}

}  // namespace mayfly::api::cli
