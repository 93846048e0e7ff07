#include "agent/daemon/agent.h"

#include "agent/async/log.h"
#include "agent/fleet/fleet_service.h"
#include "agent/sandbox/guest_clocks.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

/// The first call also starts filling the pool of network namespaces.
Task<> warn_if_impossible(Networks& networks) {
  const std::string obstacle = co_await networks.obstacle();
  if (!obstacle.empty()) {
    log_warning("sandboxes will have no network: " + obstacle);
  }
}

}  // namespace

Agent::Agent(Config config, std::string admin_key, Spawner& spawner, Builder builder,
             FileJobs file_jobs, Dialer dialer, std::optional<FleetConfig> fleet)
    : services_(fleet::blocking_etcd(std::move(config), fleet), spawner, std::move(builder),
                std::move(file_jobs), std::move(dialer)),
      host_(services_, std::move(admin_key)),
      fleet_(fleet ? std::make_unique<fleet::Fleet>(*std::move(fleet), host_) : nullptr),
      service_(fleet_ ? std::make_unique<fleet::FleetService>(host_, *fleet_)
                      : std::make_unique<SandboxService>(host_)),
      hosting_(std::make_unique<hosting::Hosting>(*service_, services_.store, services_.quotas)) {
  if (!fleet_) {
    fleet::require_no_fleet(services_.store);
  }
}

Task<> Agent::during(Task<> front_doors, Previews::Server serve_visitor) {
  return services_.background.during(serve(std::move(front_doors), std::move(serve_visitor)));
}

Task<> Agent::serve(Task<> front_doors, Previews::Server serve_visitor) {
  services_.files.set_collecting(true);
  const base::ScopeExit keep_the_rest([this] { services_.files.set_collecting(false); });
  services_.background.start(warn_if_impossible(services_.runtime.networks()));
  services_.background.start(services_.runtime.pool().maintain());
  services_.background.start(services_.runtime.watch_memory());
  // A VMM that had been found, but not yet adopted, would be killed if this were cut short.
  co_await uninterrupted(host_.sandboxes.recover());
  services_.background.start(keep_guest_clocks_right(host_));
  services_.background.start(fleet_ ? fleet_->run() : host_.sandboxes.sweep_once_recovered());
  // Previews end first, or a visitor would resume what has just been paused.
  co_await host_.previews.during(std::move(serve_visitor),
                                 hosting_->during(std::move(front_doors)));
  if (fleet_) {
    fleet_->stop_publishing();
  }
  co_await host_.sandboxes.pause_all();
  if (fleet_) {
    co_await fleet_->leave();
  }
  co_await services_.audit.flush();
}

}  // namespace mayfly::agent
