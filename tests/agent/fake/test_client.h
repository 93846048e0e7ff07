// Uses a TestAgent's SandboxService as a front door would: each method is one request with a key.
// It holds only ids, so it lasts through the agent's restarts. It must outlive its tasks.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/agent/fake/test_agent.h"

namespace mayfly::agent {

struct CommandResult {
  std::string out;
  std::string err;
  Outcome outcome;
};

class TestClient {
 public:
  explicit TestClient(TestAgent& host, std::string key = kTestAdminKey)
      : host_(host), key_(std::move(key)) {}

  /// Has the operator make a key.
  static TestClient of_tenant(TestAgent& host, std::string tenant,
                              std::set<Scope> scopes = {Scope::kRun, Scope::kSandboxes});

  Task<RequestContext> authenticate() const;
  Task<SandboxHandle> open(std::string id, Intent intent = Intent::kUse) const;

  /// The template is "base" unless one is named.
  Task<std::string> create(NewSandbox wanted = {}) const;
  Task<SandboxInfo> describe(std::string id) const;
  Task<SandboxStatus> status(std::string id) const;
  Task<std::vector<std::string>> list(std::optional<std::string> tenant = {}) const;
  Task<> pause(std::string id) const;
  /// Returns why it had failed, if it had.
  Task<std::optional<std::string>> resume(std::string id) const;
  Task<> remove(std::string id) const;
  Task<std::vector<std::string>> fork(std::string id, Forks wanted = {}) const;
  Task<std::string> snapshot(std::string id) const;
  Task<> remove_snapshot(std::string id) const;

  Task<> write(std::string id, std::string path, std::string content) const;
  Task<std::string> read(std::string id, std::string path) const;
  Task<CommandResult> exec(std::string id, std::string command, std::string input = {}) const;
  /// In a VM of its own. The template is "base" and the timeout 25 s, unless the call has others.
  Task<CommandResult> run(Call call) const;

  /// Only for the operator.
  Task<HostStats> stats() const;

 private:
  TestAgent& host_;
  std::string key_;
};

}  // namespace mayfly::agent
