// The part on what sandboxes cost the host while they run. The sides cannot take turns here, since
// each would be charged for the other's idle VMs.

#include <sys/mman.h>

#include <deque>
#include <fstream>
#include <list>

#include <nlohmann/json.hpp>

#include "base/mapping.h"
#include "bench/guest.h"
#include "bench/own_agent.h"
#include "bench/parts.h"
#include "bench/rounds.h"

namespace mayfly::bench {
namespace {

struct Job {
  const char* name;
  const char* code;
  const char* output;
};

constexpr Job kPrintJob{"print(1)", "print(1)", "1\n"};
constexpr Job kPandasJob{"a pandas job", R"(import pandas as pd
table = pd.DataFrame({"key": [n % 10 for n in range(1000)], "value": range(1000)})
print(table.groupby("key")["value"].sum().max())
)",
                         "50400\n"};

/// Sandboxes that each have one session of the warm interpreter, numbered from zero.
struct Fleet {
  std::string name;
  std::function<void()> create;
  std::function<void()> open_session;
  std::function<void(unsigned sandbox, const Job&)> run;
  std::function<void()> settle;
  std::function<void()> clear;
};

double available_mib() {
  std::ifstream file("/proc/meminfo");
  std::string word;
  while (file >> word && word != "MemAvailable:") {
  }
  double kibibytes = 0;
  file >> kibibytes;
  // It leaves out the free pages that each CPU keeps at hand, which can be hundreds of mebibytes.
  std::ifstream zones("/proc/zoneinfo");
  for (double pages = 0; zones >> word;) {
    if (word == "count:" && zones >> pages) {
      kibibytes += pages * base::kPageSize / base::kKiB;
    }
  }
  return kibibytes / 1024;
}

/// A host that is itself a VM gets each page from its own host at first use. That would fall on the
/// last creates of whichever side goes first.
void use_memory_once(unsigned sandboxes) {
  constexpr double kMibEach = 32;
  const auto mib = static_cast<std::size_t>(std::min(sandboxes * kMibEach, available_mib() / 2));
  const auto memory = base::Mapping::anonymous(mib * base::kMiB);
  ::madvise(memory.bytes().data(), memory.bytes().size(), MADV_POPULATE_WRITE);
}

void fill(const Fleet& fleet, unsigned count, Results& results) {
  // This one brings into the page cache what all will share.
  fleet.create();
  fleet.open_session();
  fleet.run(0, kPandasJob);
  fleet.clear();
  use_memory_once(count);
  fleet.settle();

  const double before = available_mib();
  const auto note_fall = [&](const Job& job) {
    fleet.settle();
    results.add(fmt::format("{}, after {}", fleet.name, job.name),
                {(before - available_mib()) / count}, "MiB");
  };
  // One create is too noisy to stand for the first or the last.
  const unsigned tenth = (count + 9) / 10;
  for (unsigned index = 0; index < count; ++index) {
    if (index % tenth == 0) {
      show_progress(fmt::format("{}: sandbox {} of {}", fleet.name, index + 1, count));
    }
    const bool is_timed = index < tenth || index >= count - tenth;
    if (is_timed) {
      fleet.settle();
    }
    const auto began = Clock::now();
    fleet.create();
    if (is_timed) {
      results.add(fmt::format("{}, the {} creates", fleet.name, index < tenth ? "first" : "last"),
                  {milliseconds(Clock::now() - began)});
    }
    fleet.open_session();
    fleet.run(index, kPrintJob);
  }
  note_fall(kPrintJob);
  // The last creates have only the CPU that this leaves.
  results.add(fleet.name + ", while all are idle", {busy_percent(std::chrono::seconds(5))},
              "% CPU");
  show_progress(fmt::format("{}: {} in each", fleet.name, kPandasJob.name));
  for (unsigned index = 0; index < count; ++index) {
    fleet.run(index, kPandasJob);
  }
  note_fall(kPandasJob);
  fleet.clear();
}

void fill_ours(unsigned count, Results& results) {
  show_progress(fmt::format("baking {} under mayfly", agent::kDefaultTemplate));
  OwnAgent agent;
  std::vector<std::string> paths;
  const base::Json python = {{"language", "python"}};
  fill(
      {.name = "mayfly",
       .create = [&] { paths.push_back(agent.create(agent::kDefaultTemplate) + "/repl/sessions"); },
       .open_session =
           [&] { paths.back() += "/" + agent.post(paths.back(), python)["id"].string(); },
       .run =
           [&](unsigned index, const Job& job) {
             expect_output(agent.post(paths[index] + "/run", {{"code", job.code}}), job.output);
           },
       .settle = [&] { agent.settle(); },
       .clear =
           [&] {
             agent.delete_sandboxes();
             paths.clear();
           }},
      count, results);
}

void fill_peer(const Path& peer, unsigned count, Results& results) {
  const std::string snapshot = bake(peer, definition_of(agent::kDefaultTemplate));
  std::list<Berth> berths;
  std::deque<ApiVmm> vms;
  const auto create = [&] {
    Berth& berth = berths.emplace_back(peer, true);
    Laps laps;
    vms.emplace_back(berth, snapshot, false, laps).await_reply();
    Talk(vms.back(), true, {wire::Ping()}).finish();
  };
  const auto open_session = [&] {
    // Its sockets are there by now, and a user may have only so many inotify instances.
    berths.back().changes = {};
    Talk(vms.back(), false, {wire::OpenSession{.session = "only"}}).finish();
  };
  const auto run = [&](unsigned index, const Job& job) {
    const wire::Cell cell{
        .id = job.name, .session = "only", .code = job.code, .timeout = std::chrono::minutes(10)};
    Talk(vms[index], false, {cell, wire::StdinEnd()}).finish(job.output);
  };
  fill({"Firecracker", create, open_session, run, await_quiet, [&] { vms.clear(); }}, count,
       results);
}

}  // namespace

void measure_memory(const Options& options, Results& results) {
  fill_ours(options.sandboxes, results);
  fill_peer(options.peer, options.sandboxes, results);
  results.judge("mayfly, after print(1)", at_most(10));
  results.compare("mayfly, after print(1)", "Firecracker, after print(1)");
  results.compare("mayfly, after a pandas job", "Firecracker, after a pandas job", under(1));
  results.compare("mayfly, the last creates", "mayfly, the first creates", at_most(1.25));
  results.compare("Firecracker, the last creates", "Firecracker, the first creates");
}

}  // namespace mayfly::bench
