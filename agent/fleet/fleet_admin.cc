#include "agent/fleet/fleet_admin.h"

#include <algorithm>

#include "agent/sandbox/host_state.h"
#include "base/text.h"

namespace mayfly::agent::fleet {

std::vector<FleetHandle::Host> FleetAdmin::hosts() const {
  std::map<std::string, std::size_t> sandboxes;
  for (const auto& [id, record] : fleet_.registry().all(SandboxRecord::kKind)) {
    ++sandboxes[fleet_.owner_of(id)];
  }
  std::vector<Host> hosts;
  for (const Member& member : fleet_.members()) {
    hosts.push_back({.id = member.id,
                     .name = member.name,
                     .is_self = member.id == fleet_.id(),
                     .url = member.url.text(),
                     .cpu = member.cpu,
                     .memory_bytes = member.memory_bytes,
                     .used_bytes = member.used_bytes,
                     .sandboxes = sandboxes[member.id],
                     .is_draining = member.is_draining});
  }
  std::ranges::sort(hosts, {}, &Host::name);
  return hosts;
}

Task<FleetHandle::Drained> FleetAdmin::drain() {
  Drained drained = co_await roaming_.drain(caller_);
  const base::Json details = {{"moved", drained.moved}, {"failures", drained.failures}};
  co_await host_.services.record_audit(caller_, "host.drain", details);
  co_return drained;
}

Task<> FleetAdmin::take_sandbox(std::string id, bool resume) {
  const bool is_taken = co_await roaming_.take_over(id);
  const auto& here = host_.sandboxes.all();
  if (!is_taken || !here.contains(id)) {
    base::fail(base::ErrorKind::kConflict, "the fleet has no paused sandbox \"{}\"",
               base::printable(id));
  }
  if (resume) {
    const SandboxRef sandbox = here.at(id);
    Caller owner = caller_;
    owner.tenant = sandbox->record().tenant;
    co_await sandbox->use(owner);
  }
}

}  // namespace mayfly::agent::fleet
