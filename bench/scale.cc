// The part on what the agent itself costs, as it holds more and more sandboxes. Every VMM is a
// stand-in, so no figure here includes a VM.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <list>

#include <nlohmann/json.hpp>

#include "agent/config/host.h"
#include "agent/net/base64.h"
#include "agent/store/state_folder.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/scope_exit.h"
#include "bench/own_agent.h"
#include "bench/parts.h"
#include "bench/rounds.h"
#include "bench/stand_in.h"

namespace mayfly::bench {
namespace {

using namespace std::chrono_literals;
using api::cli::Client;

constexpr const char* kLargeState = "large";
constexpr unsigned kClients = 16;
constexpr unsigned kTargetRate = 1000;

/// The number that follows `label` in `text`.
double number_after(const std::string& text, const std::string& label) {
  const std::size_t at = text.find(label);
  if (at == std::string::npos) {
    base::fail(base::ErrorKind::kSystem, "cannot find the figure {}", base::Json(label).dump());
  }
  return std::stod(text.substr(at + label.size()));
}

/// One life of the agent that bench/stand_in.h describes. Its log goes to our stderr.
class StandInAgent {
 public:
  explicit StandInAgent(const std::string& folder)
      : process_({.argv = {agent::install_folder() / "bin/mayfly-bench",
                           std::string(kStandInAgentCommand), folder},
                  .descriptors = {-1, output_.writer.get(), STDERR_FILENO}}) {
    output_.writer = {};
    std::optional<agent::RunningAgent> running;
    while (!(running = agent::find_agent(folder)) || !running->url ||
           running->pid != process_.id()) {
      if (has_ended()) {
        base::fail(base::ErrorKind::kSystem, "the agent did not start");
      }
      pause_until(Clock::now() + 10ms);
    }
    while (clients.size() < kClients) {
      clients.push_back(connect(*running->url));
    }
    observer.emplace(connect(*running->url));
  }

  /// A figure from /proc/PID/status.
  double status(const std::string& name) const {
    const std::string path = fmt::format("/proc/{}/status", process_.id());
    return number_after(base::read_file(path, base::kMiB), "\n" + name + ":");
  }

  double metric(const std::string& name) {
    return number_after(observer->request("GET", "/metrics"), "\n" + name + " ");
  }

  /// Of all its threads, and of no child.
  double cpu_milliseconds() const {
    clockid_t clock{};
    timespec used{};
    ::clock_getcpuclockid(process_.id(), &clock);
    ::clock_gettime(clock, &used);
    return milliseconds(std::chrono::seconds(used.tv_sec) + used.tv_nsec * 1ns);
  }

  /// Its stand-ins live on.
  void crash() {
    process_.signal(SIGKILL);
    process_.wait();
  }

  struct Stop {
    double most_threads = 0;
    double longest_turn = 0;
  };

  Stop stop() {
    Stop seen;
    for (process_.signal(SIGTERM); !has_ended(); pause_until(Clock::now() + 5ms)) {
      seen.most_threads = std::max(seen.most_threads, status("Threads"));
    }
    if (process_.wait() != 0) {
      base::fail(base::ErrorKind::kSystem, "the agent stopped with status {}", process_.wait());
    }
    seen.longest_turn = std::stod(base::read_all(output_.reader.get(), base::kKiB, "its output"));
    return seen;
  }

  /// One for each thread that makes load, and one for the thread that watches.
  std::list<Client> clients;
  std::optional<Client> observer;

 private:
  static Client connect(const std::string& url) {
    std::string why_not;
    auto client = Client::connect(url, ::getenv("MAYFLY_API_KEY"), {}, why_not);
    if (!client) {
      base::fail(base::ErrorKind::kSystem, "cannot reach the agent: {}", why_not);
    }
    return *std::move(client);
  }

  bool has_ended() const {
    pollfd ended{process_.ended().get(), POLLIN};
    return ::poll(&ended, 1, 0) > 0;
  }

  base::Pipe output_ = base::make_pipe();
  base::Process process_;
};

/// The stand-ins that an agent leaves behind become our children, so that none outlasts the part.
void end_orphans() {
  for (const Path& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream children(thread / "children");
    for (pid_t child = 0; children >> child;) {
      ::kill(child, SIGKILL);
    }
  }
  while (::wait(nullptr) > 0) {
  }
}

/// Does the steps from `first` up to `end`, on a thread for each client. Returns steps a second.
double in_parallel(StandInAgent& agent, std::size_t first, std::size_t end,
                   const std::function<void(Client&, std::size_t)>& step) {
  const auto began = Clock::now();
  std::atomic<std::size_t> next = first;
  std::vector<std::future<void>> threads;
  for (Client& client : agent.clients) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (std::size_t index = 0; (index = next++) < end; pause_until({})) {
        step(client, index);
      }
    }));
  }
  std::ranges::for_each(threads, &std::future<void>::get);
  return 1000 * static_cast<double>(end - first) / milliseconds(Clock::now() - began);
}

Sample timed_call(Client& client, const std::string& request) {
  const auto began = Clock::now();
  expect_output(client.ask("POST", "/v1/run", request), kStandInOutput);
  return {milliseconds(Clock::now() - began)};
}

class ScaleRun {
 public:
  ScaleRun(const Options& options, Results& results) : options_(options), results_(results) {}

  void run() {
    const std::size_t all = options_.sandboxes;
    const std::size_t few = all / 10;
    agent_.emplace(kLargeState);
    show_progress("warming up");
    keep_calling(callers_of(*agent_), 200ms, {});

    grow_to(few, true);
    grow_to(all, false);
    compare_with_agent_of(few);
    offer_target_rate();
    send_large_call();
    crash_and_adopt();
    stop();

    results_.judge(held("sustained calls", all), at_least(kTargetRate));
    for (const char* series : {"the agent's CPU for a call", "a call alone"}) {
      results_.compare(held(series, all), held(series, few), at_most(1.1));
    }
    results_.add("the longest turn of all", {longest_turn_});
    results_.judge("the longest turn of all", at_most(20));
    results_.judge("most threads while stopping", at_most(64));
  }

 private:
  static std::string held(std::string_view series, std::size_t sandboxes) {
    return fmt::format("{}, {} held", series, sandboxes);
  }

  static std::vector<Caller> callers_of(StandInAgent& agent) {
    std::vector<Caller> all;
    for (Client& client : agent.clients) {
      all.emplace_back([&client] { return timed_call(client, R"json({"code":"print(1)"})json"); });
    }
    return all;
  }

  /// The agent reports only the longest since its start.
  void note_longest_turn(const std::string& step) {
    const double longest = 1000 * agent_->metric("mayfly_loop_longest_turn_seconds");
    results_.add("longest turn, up to " + step, {longest});
    longest_turn_ = std::max(longest_turn_, longest);
  }

  void grow_to(std::size_t count, bool has_network) {
    show_progress(fmt::format("creating sandboxes, up to {}", count));
    const std::size_t first = paths_.size();
    const double memory = agent_->status("VmRSS");
    const double descriptors = agent_->metric("process_open_fds");
    const std::string request =
        base::to_json_text({{"ttl_seconds", 3600}, {"network", has_network}});
    paths_.resize(count);
    const double rate = in_parallel(*agent_, first, count, [&](Client& client, std::size_t index) {
      paths_[index] =
          "/v1/sandboxes/" + client.ask("POST", "/v1/sandboxes", request)["id"].string();
    });
    // A network is made only once its sandbox runs.
    while (agent_->observer->ask("GET", "/v1/usage")["making_networks"].boolean()) {
      pause_until(Clock::now() + 20ms);
    }
    const auto added = static_cast<double>(count - first);
    const std::string kind = has_network ? ", with a network" : ", with none";
    results_.add("creates" + kind, {rate}, "a second");
    results_.add("the agent's memory for each" + kind, {(agent_->status("VmRSS") - memory) / added},
                 "KiB");
    results_.add("its descriptors for each" + kind,
                 {(agent_->metric("process_open_fds") - descriptors) / added}, "");
    note_longest_turn(fmt::format("create {}", count));
  }

  /// The two take turns, so that whatever disturbs the host falls on both alike.
  void compare_with_agent_of(std::size_t few) {
    show_progress(fmt::format("calls, in turn with an agent that holds {}", few));
    StandInAgent small("small");
    in_parallel(small, 0, few, [](Client& client, std::size_t) {
      client.ask("POST", "/v1/sandboxes", R"({"ttl_seconds":3600,"network":false})");
    });
    keep_calling(callers_of(small), 200ms, {});
    for (unsigned round = 0; round < options_.seconds; ++round) {
      time_calls(small, few);
      time_calls(*agent_, paths_.size());
    }
    small.stop();
    note_longest_turn("calls");
  }

  void time_calls(StandInAgent& agent, std::size_t sandboxes) {
    const std::vector<Caller> callers = callers_of(agent);
    const double cpu = agent.cpu_milliseconds();
    const auto began = Clock::now();
    const auto calls = static_cast<double>(keep_calling(callers, 1s, {}).size());
    // A call's cost includes ending its VMM, which follows the reply.
    while (agent.metric("mayfly_vms") > static_cast<double>(sandboxes)) {
      pause_until(Clock::now() + 5ms);
    }
    results_.add(held("sustained calls", sandboxes),
                 {1000 * calls / milliseconds(Clock::now() - began)}, "calls/s");
    results_.add(held("the agent's CPU for a call", sandboxes),
                 {(agent.cpu_milliseconds() - cpu) / calls});
    for (const double time : keep_calling({callers.front()}, 200ms, 5ms)) {
      results_.add(held("a call alone", sandboxes), {time});
    }
  }

  /// Meanwhile an operator asks, twice a second, for what grows with the number of sandboxes.
  void offer_target_rate() {
    show_progress(fmt::format("{} calls a second", kTargetRate));
    auto load = std::async(std::launch::async, keep_calling, callers_of(*agent_),
                           options_.seconds * 1s, Clock::duration(1s) / kTargetRate);
    do {
      for (const std::string path : {"/v1/sandboxes", "/metrics", "/v1/usage"}) {
        const auto began = Clock::now();
        agent_->observer->request("GET", path);
        results_.add(fmt::format("GET {} meanwhile", path), {milliseconds(Clock::now() - began)});
      }
    } while (load.wait_for(500ms) != std::future_status::ready);
    for (const double time : load.get()) {
      results_.add(fmt::format("a call, at {} a second", kTargetRate), {time});
    }
    note_longest_turn("lists and metrics");
  }

  /// In base64 it is nearly the largest request that the agent takes.
  void send_large_call() {
    const std::string file = agent::to_base64(std::string(11 * base::kMiB, 'x'));
    const std::string request = fmt::format(R"({{"code":"1","files":{{"a":"{}"}}}})", file);
    results_.add("a call with a file of 11 MiB", timed_call(*agent_->observer, request));
    note_longest_turn("that call");
  }

  void crash_and_adopt() {
    show_progress("killing the agent, and starting the next");
    agent_->crash();
    const auto began = Clock::now();
    agent_.emplace(kLargeState);
    in_parallel(*agent_, 0, paths_.size(), [&](Client& client, std::size_t index) {
      expect_output(client.ask("POST", paths_[index] + "/exec", R"({"cmd":"true"})"),
                    kStandInOutput);
    });
    results_.add("from a crash until all have answered", {milliseconds(Clock::now() - began)});
    note_longest_turn("adopting them");
  }

  void stop() {
    show_progress("stopping the agent");
    const auto began = Clock::now();
    const StandInAgent::Stop seen = agent_->stop();
    results_.add("a stop, which saves them all", {milliseconds(Clock::now() - began)});
    results_.add("most threads while stopping", {seen.most_threads}, "threads");
    results_.add("longest turn, up to the stop", {seen.longest_turn});
    longest_turn_ = std::max(longest_turn_, seen.longest_turn);

    agent_.emplace(kLargeState);
    const double paused = agent_->metric(R"(mayfly_sandboxes{status="paused"})");
    if (paused != static_cast<double>(paths_.size())) {
      base::fail(base::ErrorKind::kSystem, "the stop saved {} of {} sandboxes", paused,
                 paths_.size());
    }
    agent_->observer->ask("POST", paths_.back() + "/resume");
    agent_->stop();
  }

  const Options& options_;
  Results& results_;
  std::optional<StandInAgent> agent_;
  std::vector<std::string> paths_;
  double longest_turn_ = 0;
};

}  // namespace

void measure_scale(const Options& options, Results& results) {
  if (options.sandboxes < 10) {
    base::fail(base::ErrorKind::kInvalid, "--sandboxes must be at least 10 for this part");
  }
  // Each takes three, and one in ten takes two more for its network.
  const std::uint64_t needed = options.sandboxes * 32 / 10 + 1000;
  if (const std::uint64_t limit = agent::raise_descriptor_limit(); limit < needed) {
    base::fail(base::ErrorKind::kSystem,
               "{} sandboxes need {} descriptors, and `ulimit -Hn` allows {}. Raise that, or lower "
               "--sandboxes",
               options.sandboxes, needed, limit);
  }
  ::setenv("MAYFLY_API_KEY", base::random_hex(32).c_str(), 1);
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "cannot take over orphans");
  const base::ScopeExit tidy(end_orphans);
  ScaleRun(options, results).run();
}

}  // namespace mayfly::bench
