// The host agent, as its front doors see it.
#pragma once

#include <string>

#include "agent/async/task_group.h"
#include "agent/config/config.h"
#include "agent/launcher/launcher.h"
#include "agent/sandboxes/call_io.h"
#include "agent/templates/templates.h"

namespace mayfly::agent {

class Agent {
 public:
  /// config.accel is only reported: the agent always runs on the /dev/kvm that it finds.
  Agent(Config config, std::string admin_key, Builder builder);

  const Config& config() const { return config_; }
  std::size_t blank_vmms() const { return launcher_.blank_vmms(); }

  /// Throws kUnauthorized.
  void authorize(std::string_view key) const;

  /// Runs the call in a VM of its own. The VM is destroyed once the Outcome has been delivered, or
  /// the call has failed or been cancelled.
  Task<> run(const Call& call, Input& input, Output output);

  /// Runs the front doors, and then ends all that the agent still has under way.
  Task<> during(Task<> front_doors) { return background_.during(std::move(front_doors)); }

 private:
  Config config_;
  std::string admin_key_;
  TaskGroup background_;
  Launcher launcher_;
  Templates templates_;
};

}  // namespace mayfly::agent
