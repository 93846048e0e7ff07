// The part of mayfly bench on sandboxes, snapshots and forks.

#include <array>

#include <nlohmann/json.hpp>

#include "api/cli/bench/bench.h"
#include "api/cli/bench/resources.h"
#include "api/cli/ids.h"
#include "api/cli/status_line.h"

namespace mayfly::api::cli {
namespace {

constexpr const char* kWriteMebibyte = "head -c 1048576 /dev/urandom > written";

constexpr unsigned kSmallMemoryMb = 256;

/// A request that makes a sandbox or a snapshot.
struct Operation {
  Series times;
  std::string path;
  std::string body;
  /// Writes 1 MiB before each request.
  const Resource* writer = nullptr;
};

double measure(const Operation& job) {
  if (job.writer) {
    job.writer->exec(kWriteMebibyte);
  }
  let_agent_settle();
  const auto start = std::chrono::steady_clock::now();
  const base::Value reply = post(job.path, job.body);
  const Milliseconds total = std::chrono::steady_clock::now() - start;
  const auto children = reply.find("children");
  const Resource made(children ? children->items().at(0) : reply);
  return total.count();
}

enum OperationIndex : std::uint8_t {
  kCreate,
  kCreateUnplugged,
  kFromSnapshot,
  kFork,
  kSaveSmall,
  kSaveLarge,
  kOperationCount
};

}  // namespace

void bench_sandboxes(unsigned runs, base::Json& report) {
  const PostponedSignals signals;
  show_status("starting sandboxes; each size is baked on first use");
  const std::string sandboxes(kSandboxes.path);
  const Resource small(post(sandboxes, sandbox_request({{"memory_mb", kSmallMemoryMb}})));
  const Resource large(post(sandboxes, sandbox_request({{"memory_mb", 10 * kSmallMemoryMb}})));
  const Resource parent(post(sandboxes, sandbox_request({})));
  parent.exec(kWriteMebibyte);
  const Resource snapshot(post(parent.path() + "/snapshots", "{}"));

  std::array<Operation, kOperationCount> jobs = {{
      {{"create"}, sandboxes, sandbox_request({})},
      {{"create with no network"}, sandboxes, sandbox_request({{"network", false}})},
      {{"fork from a snapshot"}, sandboxes, sandbox_request({{"from_snapshot", snapshot.id()}})},
      {{"fork of a running sandbox"}, parent.path() + "/fork", "{}"},
      {{"snapshot of 1 MiB, 256 MiB of RAM"}, small.path() + "/snapshots", "{}", &small},
      {{"snapshot of 1 MiB, 2560 MiB of RAM"}, large.path() + "/snapshots", "{}", &large},
  }};
  // This also takes each sandbox's first snapshot, so that later ones hold only what was written.
  for (const Operation& job : jobs) {
    show_status("warming up: " + job.times.name);
    measure(job);
  }
  for (unsigned round = 0; round < runs; ++round) {
    show_status(fmt::format("sandboxes: round {} of {}", round + 1, runs));
    for (Operation& job : jobs) {
      job.times.samples.push_back(measure(job));
    }
  }

  const auto ratio = [&](OperationIndex slow, OperationIndex fast) {
    return jobs[slow].times.percentile(0.5) / jobs[fast].times.percentile(0.5);
  };
  report["times_as_long"] = {{"snapshot_with_ten_times_the_ram", ratio(kSaveLarge, kSaveSmall)},
                             {"fork_from_snapshot_as_create", ratio(kFromSnapshot, kCreate)},
                             {"create_with_network_as_without", ratio(kCreate, kCreateUnplugged)}};
  for (const Operation& job : jobs) {
    report["sandboxes"].push_back(job.times.summary());
  }
}

}  // namespace mayfly::api::cli
