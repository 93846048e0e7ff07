// The real agent, on a scratch state folder and a FakeSpawner.
//
//   TestAgent host;
//   TestClient client(host);
//   const std::string id = await(client.create());
//   advance(5min);
//   EXPECT_EQ(await(client.status(id)), SandboxStatus::kPaused);
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "agent/daemon/agent.h"
#include "tests/agent/fake/fake_spawner.h"

namespace mayfly::agent {

inline constexpr const char* kTestAdminKey = "the-operator's-key-in-tests";

/// The defaults, with a memory budget that does not depend on the machine, and a rate of requests
/// that a clock which stands still does not reach.
Config test_config();

class TestAgent {
 public:
  /// Starts the agent. Without a state_dir, it gets a new one.
  explicit TestAgent(Config settings = test_config(), std::optional<FleetConfig> fleet = {});
  TestAgent(const TestAgent&) = delete;
  ~TestAgent();

  // A handle, a SandboxInfo or a Snapshot must not be kept beyond the agent's end.

  /// Starts another agent on the same state, and lets it recover.
  void start();
  /// As SIGTERM does: cancels the requests, and pauses the sandboxes.
  void stop();
  /// As SIGKILL does: the state folder stays as it is now, and the VMMs lose their agent.
  void crash();

  /// Starts a task that is cancelled and waited for when the agent ends, as a request is.
  StartedTask start_request(Task<> task);

  Agent& agent() { return *agent_; }
  SandboxService& service() { return agent_->service(); }

  FakeSpawner spawner;
  /// A change to these takes effect with the next start().
  Config config;
  std::optional<FleetConfig> fleet_config;
  /// By default it reaches nothing, and only pretends to listen.
  Dialer dialer;

 private:
  Task<> serve_requests();
  void wait_for_end();

  std::unique_ptr<Agent> agent_;
  std::optional<StartedTask> life_;
  std::list<StartedTask> requests_;
  Deadline stopping_;
};

}  // namespace mayfly::agent
