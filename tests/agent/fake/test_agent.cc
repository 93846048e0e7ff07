#include "tests/agent/fake/test_agent.h"

#include <thread>

#include <gtest/gtest.h>

#include "agent/async/worker.h"
#include "base/random.h"

namespace mayfly::agent {
namespace {

template <typename T>
Task<T> refuse_to_dial() {
  base::fail(base::ErrorKind::kSystem, "a test's agent has no network");
  co_return T();
}

Task<> pretend_to_listen(std::uint16_t port, std::function<void(std::uint16_t)> listening) {
  static std::uint16_t last_port = 40000;
  listening(port != 0 ? port : ++last_port);
  co_await until_cancelled();
}

Dialer dialer_to_nowhere() {
  return {.look_up = [](auto&&...) { return refuse_to_dial<Lookup>(); },
          .connect = [](auto&&...) { return refuse_to_dial<base::Fd>(); },
          .listen = [](std::uint16_t port, auto listening,
                       auto&&) { return pretend_to_listen(port, std::move(listening)); },
          .connect_to_proxy = [] { return refuse_to_dial<UpstreamProxy>(); }};
}

/// What pruning would free depends on the real recipes.
Task<HostDisk> walk_without_pruning(Path state_folder) {
  co_return walk_folders(state_folder, kTemplatesFolder);
}

Task<> turn_visitor_away(PreviewName, Stream) { co_return; }

/// The VMMs hold layers and sockets open, so those have to stay the same files.
void copy_state(const Path& from, const Path& to) {
  make_private_folder(to);
  for (const auto& entry : std::filesystem::directory_iterator(from)) {
    const Path copy = to / entry.path().filename();
    if (entry.is_directory()) {
      copy_state(entry, copy);
    } else if (from.filename() == kLayersFolder || from.filename() == kTemplatesFolder ||
               entry.is_socket()) {
      create_hard_link(entry, copy);
    } else {
      copy_file(entry, copy);
    }
  }
}

}  // namespace

Config test_config() {
  return {.accel = Accel::kKvm,
          .memory_bytes = 64 * base::kGiB,
          .allowance = {.requests_per_second = 1'000'000}};
}

TestAgent::TestAgent(Config settings, std::optional<FleetConfig> fleet)
    : config(std::move(settings)), fleet_config(std::move(fleet)), dialer(dialer_to_nowhere()) {
  if (config.state_dir.empty()) {
    config.state_dir = spawner.folder() / ("state-" + base::random_hex(4));
  }
  start();
}

TestAgent::~TestAgent() {
  if (agent_) {
    EXPECT_NO_THROW(stop());
  }
}

void TestAgent::start() {
  make_private_folder(config.state_dir);
  stopping_.clear();
  const FileJobs file_jobs{.measure_disk = std::bind_front(walk_without_pruning, config.state_dir)};
  agent_ = std::make_unique<Agent>(config, kTestAdminKey, spawner, spawner.builder(), file_jobs,
                                   dialer, fleet_config);
  life_.emplace(agent_->during(uninterrupted(serve_requests()), turn_visitor_away));
  settle();
}

void TestAgent::stop() {
  wait_for_end();
  life_.value().get();
}

/// An agent in this process cannot vanish, so it is cancelled. What it does from then on cannot
/// reach the VMMs, and is undone in the state folder.
void TestAgent::crash() {
  while (Worker::unfinished_jobs() > 0) {
    std::this_thread::yield();
  }
  const Path copy = config.state_dir.string() + ".crashed";
  copy_state(config.state_dir, copy);
  for (const auto& vmm : spawner.vmms()) {
    vmm->disconnect();
  }
  const std::string spawn_failure = std::exchange(spawner.spawn_failure, "the agent has crashed");
  life_.value().cancel();
  wait_for_end();
  spawner.spawn_failure = spawn_failure;
  remove_all(config.state_dir);
  rename(copy, config.state_dir);
}

void TestAgent::wait_for_end() {
  stopping_.set({});
  run_until([this] { return life_.value().is_done(); });
  requests_.clear();
  agent_.reset();
  settle();
}

StartedTask TestAgent::start_request(Task<> task) {
  requests_.remove_if([](const StartedTask& each) { return each.is_done(); });
  return requests_.emplace_back(std::move(task));
}

Task<> TestAgent::serve_requests() {
  co_await stopping_.passed();
  for (const StartedTask& request : requests_) {
    request.cancel();
  }
  for (const StartedTask& request : requests_) {
    co_await request.until_done();
  }
}

}  // namespace mayfly::agent
