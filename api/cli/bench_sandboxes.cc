// The part of mayfly bench on sandboxes, snapshots and forks.

#include <array>
#include <atomic>
#include <csignal>

#include <nlohmann/json.hpp>

#include "api/cli/bench.h"
#include "api/cli/ids.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "base/error.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr const char* kWriteMebibyte = "head -c 1048576 /dev/urandom > written";

/// Longer than baking a template, and short enough to clear up after a bench that was killed.
constexpr unsigned kTtlSeconds = 1800;

constexpr unsigned kSmallMemoryMb = 256;

std::atomic<int> ending_signal = 0;

/// Lets the request under way end, so that what it makes is known and can be deleted. A second
/// signal ends the process at once.
void note_signals() {
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  action.sa_handler = [](int number) { ending_signal = number; };
  for (const int number : {SIGINT, SIGTERM}) {
    ::sigaction(number, &action, nullptr);
  }
}

base::Value post(const std::string& path, const std::string& body) {
  if (ending_signal != 0) {
    base::fail(base::ErrorKind::kSystem, "interrupted");
  }
  return connect_to_agent().ask("POST", path, body);
}

/// A sandbox or a snapshot, which is deleted with this object.
class Made {
 public:
  explicit Made(const base::Value& reply) : id_(reply["id"].string()) {}
  Made(const Made&) = delete;

  ~Made() {
    try {
      connect_to_agent().request("DELETE", path());
    } catch (const std::exception& error) {
      show_message(fmt::format("cannot delete {}: {}", base::printable(id_), error.what()));
    }
  }

  const std::string& id() const { return id_; }
  std::string path() const {
    return (kSnapshots.is_id(id_) ? kSnapshots : kSandboxes).path_of(id_);
  }

 private:
  std::string id_;
};

std::string sandbox_request(base::Json fields = base::Json::object()) {
  fields["template"] = "base";
  fields["ttl_seconds"] = kTtlSeconds;
  fields["metadata"]["made_by"] = "mayfly bench";
  return base::to_json_text(fields);
}

void write_mebibyte(const Made& sandbox) {
  const auto reply = post(sandbox.path() + "/exec", base::to_json_text({{"cmd", kWriteMebibyte}}));
  if (reply["exit_code"].integer<unsigned>() != 0) {
    base::fail(base::ErrorKind::kSystem, "cannot write a file in a sandbox: {}",
               base::printable(reply["stderr"].string()));
  }
}

/// A request that makes a sandbox or a snapshot.
struct Operation {
  Series times;
  std::string path;
  std::string body;
  /// Writes 1 MiB before each request.
  const Made* writer = nullptr;
};

double measure(const Operation& job) {
  if (job.writer) {
    write_mebibyte(*job.writer);
  }
  let_agent_settle();
  const auto start = std::chrono::steady_clock::now();
  const base::Value reply = post(job.path, job.body);
  const Milliseconds total = std::chrono::steady_clock::now() - start;
  const auto children = reply.find("children");
  const Made made(children ? children->items().at(0) : reply);
  return total.count();
}

enum OperationIndex : std::uint8_t {
  kCreate,
  kFromSnapshot,
  kFork,
  kSaveSmall,
  kSaveLarge,
  kJobCount
};

}  // namespace

void bench_sandboxes(unsigned runs, base::Json& report) {
  note_signals();
  const base::ScopeExit obey_signal([] {
    if (ending_signal != 0) {
      clear_status();
      std::raise(ending_signal);
    }
  });

  show_status("starting sandboxes; each size is baked on first use");
  const std::string sandboxes(kSandboxes.path);
  const Made small(post(sandboxes, sandbox_request({{"memory_mb", kSmallMemoryMb}})));
  const Made large(post(sandboxes, sandbox_request({{"memory_mb", 10 * kSmallMemoryMb}})));
  const Made parent(post(sandboxes, sandbox_request()));
  write_mebibyte(parent);
  const Made snapshot(post(parent.path() + "/snapshots", "{}"));

  std::array<Operation, kJobCount> jobs = {{
      {{"create"}, sandboxes, sandbox_request()},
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
                             {"fork_from_snapshot_as_create", ratio(kFromSnapshot, kCreate)}};
  for (const Operation& job : jobs) {
    report["sandboxes"].push_back(job.times.summary());
  }
}

}  // namespace mayfly::api::cli
