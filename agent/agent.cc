#include "agent/agent.h"

#include "base/scope_exit.h"

namespace mayfly::agent {

Agent::Agent(Config config, std::string admin_key, Builder builder, Keeper keeper, Outside outside)
    : services_(std::move(config), std::move(builder), std::move(keeper), std::move(outside)),
      keys_(services_.store, std::move(admin_key)),
      snapshots_(services_),
      sandboxes_(services_, snapshots_) {}

Task<> Agent::during(Task<> front_doors) {
  return services_.background.during(serve(std::move(front_doors)));
}

Task<> Agent::serve(Task<> front_doors) {
  services_.files.set_collecting(true);
  const base::ScopeExit keep_the_rest([this] { services_.files.set_collecting(false); });
  sandboxes_.recover();
  co_await std::move(front_doors);
  co_await sandboxes_.pause_all();
  co_await services_.audit.flush();
}

}  // namespace mayfly::agent
