// The parts of mayfly bench on sandboxes, snapshots and forks, on one host and across a fleet.

#include <array>

#include <nlohmann/json.hpp>

#include "api/cli/bench/bench.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/error.h"

namespace mayfly::api::cli {
namespace {

constexpr unsigned kSmallMemoryMb = 256;

/// A request that makes a sandbox or a snapshot.
struct Operation {
  Series times;
  std::string path;
  std::string body;
  /// Writes 1 MiB before each request.
  const Resource* writer = nullptr;
  /// If it has a name, the new sandbox is sent a command at once, and this is the time for both.
  Series with_command;
};

void measure(Operation& job) {
  if (job.writer) {
    job.writer->exec(kWriteMebibyte);
  }
  let_agent_settle();
  const auto start = std::chrono::steady_clock::now();
  const base::Value reply = post(job.path, job.body);
  job.times.samples.push_back(milliseconds_since(start));
  const auto children = reply.find("children");
  const Resource made(children ? children->items().at(0) : reply);
  if (!job.with_command.name.empty()) {
    made.exec("true");
    job.with_command.samples.push_back(milliseconds_since(start));
  }
}

base::Value snapshot_on(const std::string& host, const std::string& template_name) {
  const Resource parent(create_sandbox({{"template", template_name}}, host));
  parent.exec(kWriteMebibyte);
  return post(parent.path() + "/snapshots", "{}");
}

double time_fork(const std::string& host, const Resource& snapshot) {
  let_agent_settle();
  const auto start = std::chrono::steady_clock::now();
  const Resource child(create_sandbox({{"from_snapshot", snapshot.id()}}, host));
  return milliseconds_since(start);
}

std::uint64_t bytes_fetched() {
  return connect_to_agent().ask("GET", "/v1/usage")["fetched_bytes"].integer<std::uint64_t>();
}

}  // namespace

void bench_sandboxes(unsigned runs, base::Json& report) {
  const PostponedSignals signals;
  show_status("starting sandboxes; each size is baked on first use");
  const std::string sandboxes(kSandboxes.path);
  const Resource small(create_sandbox({{"memory_mb", kSmallMemoryMb}}));
  const Resource large(create_sandbox({{"memory_mb", 10 * kSmallMemoryMb}}));
  const Resource parent(create_sandbox({}));
  parent.exec(kWriteMebibyte);
  const Resource snapshot(post(parent.path() + "/snapshots", "{}"));

  std::array<Operation, 6> jobs = {{
      {{"create"}, sandboxes, sandbox_request({}), nullptr, {"create and a first command"}},
      {{"create with no network"}, sandboxes, sandbox_request({{"network", false}})},
      {.times = {"fork from a snapshot"},
       .path = sandboxes,
       .body = sandbox_request({{"from_snapshot", snapshot.id()}}),
       .with_command = {"that fork and a first command"}},
      {{"fork of a running sandbox"}, parent.path() + "/fork", "{}"},
      {{"snapshot of 1 MiB, 256 MiB of RAM"}, small.path() + "/snapshots", "{}", &small},
      {{"snapshot of 1 MiB, 2560 MiB of RAM"}, large.path() + "/snapshots", "{}", &large},
  }};
  // This also takes each sandbox's first snapshot, so that later ones hold only what was written.
  // Each job is copied, so that its samples are thrown away.
  for (Operation job : jobs) {
    show_status("warming up: " + job.times.name);
    measure(job);
  }
  time_call(true);
  Series pooled_call{"print(1), as a pooled call"};
  for (unsigned round = 0; round < runs; ++round) {
    show_round("sandboxes", round, runs);
    pooled_call.samples.push_back(time_call(true));
    for (Operation& job : jobs) {
      measure(job);
    }
  }

  const auto& [create, no_network, from_snapshot, of_running, save_small, save_large] = jobs;
  const auto add_ratio = [&](const char* name, const Series& above, const Series& below) {
    report["times_as_long"][name] = above.median() / below.median();
  };
  add_ratio("snapshot_with_ten_times_the_ram", save_large.times, save_small.times);
  add_ratio("fork_from_snapshot_as_create", from_snapshot.times, create.times);
  add_ratio("create_with_network_as_without", create.times, no_network.times);
  add_ratio("create_as_pooled_call", create.times, pooled_call);
  add_ratio("fork_from_snapshot_as_pooled_call", from_snapshot.times, pooled_call);
  for (const Operation& job : jobs) {
    report["sandboxes"].push_back(job.times);
  }
  for (const Series& series : {create.with_command, from_snapshot.with_command, pooled_call}) {
    report["sandboxes"].push_back(series);
  }
}

/// Every timed fork is made by the agent that we talk to, so none is forwarded.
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
