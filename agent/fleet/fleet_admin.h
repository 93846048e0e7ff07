// What the operator can do with the hosts of a fleet.
#pragma once

#include "agent/fleet/roaming.h"
#include "agent/sandbox/handles.h"

namespace mayfly::agent::fleet {

class FleetAdmin : public FleetHandle {
 public:
  FleetAdmin(HostState& host, Fleet& fleet, Roaming& roaming, Caller caller)
      : host_(host), fleet_(fleet), roaming_(roaming), caller_(std::move(caller)) {}

  std::vector<Host> hosts() const override;
  Task<Drained> drain() override;
  Task<> stop_draining() override { return fleet_.set_draining(false); }
  Task<> take_sandbox(std::string id, bool resume) override;
  Task<std::size_t> collect_layers() override { return fleet_.collect(std::chrono::seconds(0)); }

 private:
  HostState& host_;
  Fleet& fleet_;
  Roaming& roaming_;
  Caller caller_;
};

}  // namespace mayfly::agent::fleet
