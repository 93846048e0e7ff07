// The host agent, as its front doors see it.
#pragma once

#include <string>

#include "agent/fleet/fleet.h"
#include "agent/hosting/hosting.h"
#include "agent/sandbox/host_state.h"
#include "agent/sandbox/service.h"

namespace mayfly::agent {

class Agent {
 public:
  /// config.accel is only reported: the agent always runs on the /dev/kvm that it finds.
  Agent(Config config, std::string admin_key, Spawner& spawner, Builder builder, FileJobs file_jobs,
        Dialer dialer, std::optional<FleetConfig> fleet = std::nullopt);

  SandboxService& service() { return *service_; }
  HostState& host() { return host_; }
  hosting::Hosting& hosting() { return *hosting_; }

  /// Takes up what the last agent left, runs the front doors, and then pauses every sandbox and
  /// ends all else that is under way.
  Task<> during(Task<> front_doors, Previews::Server serve_visitor);

 private:
  Task<> serve(Task<> front_doors, Previews::Server serve_visitor);

  Services services_;
  HostState host_;
  /// Null on one host.
  std::unique_ptr<fleet::Fleet> fleet_;
  std::unique_ptr<SandboxService> service_;
  std::unique_ptr<hosting::Hosting> hosting_;
};

}  // namespace mayfly::agent
