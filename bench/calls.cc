// The parts on one-shot calls: one at a time, and as many as the host can take.

#include <list>
#include <thread>

#include <nlohmann/json.hpp>

#include "bench/guest.h"
#include "bench/own_agent.h"
#include "bench/parts.h"
#include "bench/rounds.h"
#include "vmm/kvm.h"

namespace mayfly::bench {
namespace {

constexpr const char* kCode = "print(1)";
constexpr const char* kOutput = "1\n";

constexpr const char* kPoolOn = "mayfly, pool on";
constexpr const char* kPoolOff = "mayfly, pool off";

Sample call_ours(api::cli::Client& client, const std::string& template_name, bool pool,
                 bool counters = false) {
  base::Json request = {{"code", kCode}, {"template", template_name}};
  if (!pool) {
    request["pool"] = false;
  }
  if (counters) {
    request["counters"] = true;
  }
  const std::string body = base::to_json_text(request);
  Laps laps;
  const base::Value reply = client.ask("POST", "/v1/run", body);
  laps.lap("HTTP and audit");
  expect_output(reply, kOutput);

  const base::Value timings = reply["timings"];
  NamedValues phases;
  for (const std::string name : {"queue", "start", "run", "artifacts"}) {
    phases.emplace_back(name, timings[name + "_ms"].number());
  }
  split_phase(laps.sample, "HTTP and audit", phases);
  phases.clear();
  for (const base::Value& phase : timings["start_phases"].items()) {
    phases.emplace_back("start: " + phase["name"].string(), phase["ms"].number());
  }
  // A VM from the pool went through them before the call.
  if (!timings["pooled"].boolean()) {
    laps.sample.phases[1].first = "start: hand over";
    split_phase(laps.sample, "start: hand over", phases);
  }
  for (const char* name : {"page_faults", "vm_exits"}) {
    if (const auto count = timings.find(name)) {
      laps.sample.counts.emplace_back(name, count->number());
    }
  }
  return laps.sample;
}

/// Returns after the VM is destroyed, but its sample ends at the result.
Sample call_peer(const Berth& berth, const std::string& snapshot, bool warm, bool counters) {
  Laps laps;
  ApiVmm vm(berth, snapshot, false, laps);
  vm.await_reply();
  laps.lap("load");
  if (!warm) {
    Talk(vm, true, {wire::Put{.path = "main.py"}, wire::Data{kCode}, wire::Done()}).finish();
    laps.lap("write a file");
  }
  const wire::Run run{.timeout = std::chrono::minutes(10)};
  Talk talk = warm ? Talk(vm, true, {wire::Code{kCode}, run, wire::StdinEnd()})
                   : Talk(vm, false, exec_messages("python3 main.py"));
  talk.finish(kOutput);
  laps.lap("run");
  if (counters) {
    laps.sample.counts = counts_of(vm.id());
  }
  return laps.sample;
}

/// Where KVM cannot, each page of a working set costs us an exit too.
bool can_map_ahead() {
  return ::ioctl(vmm::open_kvm().get(), KVM_CHECK_EXTENSION, KVM_CAP_PRE_FAULT_MEMORY) > 0;
}

}  // namespace

void measure_calls(const Options& options, Results& results) {
  const std::string& name = options.template_name;
  const std::string snapshot = bake(options.peer, definition_of(name));
  const Berth berth(options.peer, true);
  Berth jail(options.peer, true);
  show_progress(fmt::format("baking {} under mayfly", name));
  OwnAgent agent;
  const std::string sandbox = agent.create(name);
  api::cli::Client client = agent.connect();

  // Counting costs the agent a request to the VMM, so now and then a second call does that.
  const auto ours = [&](bool pool) {
    return [&, pool, calls = 0U]() mutable {
      Sample sample = call_ours(client, name, pool);
      if (calls++ % 10 == 1) {
        agent.settle();
        sample.counts = call_ours(client, name, pool, true).counts;
      }
      return sample;
    };
  };
  const auto in_sandbox = [&] {
    const auto began = Clock::now();
    expect_output(agent.post(sandbox + "/exec", {{"cmd", fmt::format("python3 -c '{}'", kCode)}}),
                  kOutput);
    return Sample{milliseconds(Clock::now() - began)};
  };
  std::vector<Contender> contenders = {
      {kPoolOn, ours(true)},
      {kPoolOff, ours(false)},
      {"Firecracker", [&] { return call_peer(berth, snapshot, true, true); }},
      {"Firecracker, new python3", [&] { return call_peer(berth, snapshot, false, true); }},
      {"python3 -c in a running sandbox", in_sandbox}};
  if (!options.jailer.empty()) {
    jail.jail(options.jailer, snapshot, peer_image(name));
    contenders.insert(contenders.begin() + 3, {"Firecracker, jailed", [&] {
                                                 return call_peer(jail, snapshot, true, true);
                                               }});
  }
  interleave(contenders, options.runs, [&] { agent.settle(); }, results);

  const Target share = at_most(can_map_ahead() ? 0.25 : 0.6);
  results.compare(kPoolOff, "Firecracker", share);
  results.compare(kPoolOff, "Firecracker, jailed", share);
  results.compare(kPoolOn, kPoolOff, at_most(0.5));
  results.compare(kPoolOn, "python3 -c in a running sandbox", under(1));
  results.compare(kPoolOff, "Firecracker, new python3", at_most(0.15));
}

void measure_rate(const Options& options, Results& results) {
  const std::string& name = options.template_name;
  const std::string snapshot = bake(options.peer, definition_of(name));
  OwnAgent agent;
  std::list<Berth> berths;
  std::list<api::cli::Client> clients;
  std::vector<std::pair<std::string, std::vector<Caller>>> sides = {
      {kPoolOn, {}}, {"Firecracker", {}}, {kPoolOff, {}}};
  // Enough to keep every CPU busy while some wait for a VM to be destroyed.
  for (unsigned count = 2 * std::thread::hardware_concurrency() + 2; count > 0; --count) {
    Berth& berth = berths.emplace_back(options.peer, true);
    api::cli::Client& client = clients.emplace_back(agent.connect());
    sides[0].second.emplace_back([&] { return call_ours(client, name, true); });
    sides[1].second.emplace_back([&] { return call_peer(berth, snapshot, true, false); });
    sides[2].second.emplace_back([&] { return call_ours(client, name, false); });
  }
  show_progress("warming up");
  for (const auto& [side, callers] : sides) {
    std::ranges::for_each(callers, &Caller::operator());
  }

  const std::chrono::seconds length(options.seconds);
  for (unsigned round = 0; round < options.fewer_runs(15); ++round) {
    for (const auto& [side, callers] : sides) {
      show_progress(side + ", saturated");
      agent.settle();
      const auto began = Clock::now();
      const double calls = keep_calling(callers, length, {}).size();
      results.add(side, {1000 * calls / milliseconds(await_quiet() - began)}, "calls/s");
    }
    std::ranges::reverse(sides);
  }
  for (const auto& [side, callers] : sides) {
    const std::string series = side + ", at half its rate";
    show_progress(series);
    agent.settle();
    const std::chrono::duration<double> interval(2 / results.find(side)->p50());
    for (const double time : keep_calling(callers, length, round<Clock::duration>(interval))) {
      results.add(series, {time});
    }
    results.judge_tail(series, side == "Firecracker" ? std::nullopt : std::optional(under(2)));
  }
  results.compare(kPoolOn, "Firecracker", at_least(3.5));
  results.compare(kPoolOff, "Firecracker", at_least(1.25));
}

}  // namespace mayfly::bench
