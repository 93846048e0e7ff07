#include "agent/hosting/hosting.h"

#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::chrono::minutes kSharedProcessIdleLimit{60};
constexpr std::chrono::minutes kSweepInterval{1};

Task<> remove_sandbox(SandboxHandle sandbox) {
  if (sandbox.status() != SandboxStatus::kDeleted) {
    co_await sandbox.remove("its MCP client was done with it");
  }
}

Task<> sweep_periodically(Hosting& hosting) {
  while (true) {
    co_await sleep_for(kSweepInterval);
    hosting.sessions.sweep();
    std::erase_if(hosting.session_holders, [](const auto& each) { return each.second.expired(); });
    drop_idle(hosting.shared_processes);
    hosting.lasting.pause_unused();
    std::erase_if(hosting.pending_snapshots,
                  [](const auto& each) { return !each.second.is_running(); });
  }
}

Task<> serve_and_clean_up(Hosting& hosting, Task<> front_doors) {
  {
    const base::ScopeExit release([&] {
      hosting.sessions.clear();
      hosting.shared_processes.clear();
    });
    hosting.background.start(sweep_periodically(hosting));
    co_await hosting.background.during(std::move(front_doors));
  }
  co_await hosting.removals.until_empty();
}

}  // namespace

Hosting::Hosting(SandboxService& sandbox_service, Store& store, Quotas& quotas)
    : service(sandbox_service),
      named_specs(read_named_specs(service.config())),
      pins(store, quotas) {}

Task<> Hosting::during(Task<> front_doors) {
  return removals.during(serve_and_clean_up(*this, std::move(front_doors)));
}

const Spec& Hosting::named_spec(const std::string& name) const {
  if (!named_specs.contains(name)) {
    base::fail(base::ErrorKind::kNotFound, "the agent's config has no [servers.{}]",
               base::printable(name));
  }
  return named_specs.at(name);
}

std::shared_ptr<SharedTask<ServerProcess>> Hosting::shared_process(const std::string& key) {
  auto& entry = shared_processes[key];
  entry = {entry.value ? entry.value : std::make_shared<SharedTask<ServerProcess>>(),
           kSharedProcessIdleLimit};
  return entry.value;
}

void Hosting::remove_later(SandboxHandle sandbox) {
  removals.start(remove_sandbox(std::move(sandbox)));
}

}  // namespace mayfly::agent::hosting
