// What the operator can do with the hosts of a fleet.
#pragma once

#include "agent/fleet/fleet.h"
#include "agent/sandbox/handles.h"

namespace mayfly::agent::fleet {

class FleetAdmin : public FleetHandle {
 public:
  FleetAdmin(HostState& host, Fleet& fleet, Caller caller)
      : host_(host), fleet_(fleet), caller_(std::move(caller)) {}

  std::vector<Host> hosts() const override;
  Task<Drained> drain() override;
  Task<> stop_draining() override { return fleet_.hosts.set_draining(false); }
  Task<> take_sandbox(std::string id, bool resume) override;
  Task<std::size_t> collect_layers() override {
    return fleet_.records.collect_layers(std::chrono::seconds(0));
  }

 private:
  Task<std::string> move_away(SandboxRef sandbox);

  HostState& host_;
  Fleet& fleet_;
  Caller caller_;
};

}  // namespace mayfly::agent::fleet
