#include "agent/hosting/starting.h"

#include <nlohmann/json.hpp>

#include "agent/hosting/launch.h"
#include "agent/hosting/setup.h"
#include "base/text.h"
#include "protocol/parking.h"

namespace mayfly::api::mcp {
namespace {

using SupplierRef = std::shared_ptr<Supplier>;

std::string server_purpose(const Supplier& supplier) {
  const Spec& spec = supplier.spec();
  return supplier.purpose_of("server",
                             spec.name.empty() ? fingerprint_of(spec) : short_digest(spec.name));
}

/// What a start that was meant for forking leaves, if the server turns out to be unfit for that.
struct Unforkable {
  std::string key;
  Lease started;
};

/// With `unforkable`, it throws if forks of the server would share random numbers.
Task<Lease> start_afresh(SupplierRef supplier, std::optional<std::string> setup,
                         std::shared_ptr<Unforkable> unforkable) {
  const Spec& spec = supplier->spec();
  Lease sandbox = co_await supplier->create(wanted_for_starting(*supplier, std::move(setup)));
  co_await supplier->bring_in(*sandbox);
  protocol::guest::Exec exec{.command = plan_launch(spec.command).start,
                             .timeout = kTimeoutsToStart * spec.timeout,
                             .parking = protocol::guest::Parking::kPark};
  agent::Strings verdict = co_await run_step(*supplier, *sandbox, std::move(exec));
  if (!unforkable || verdict.contains(protocol::guest::kForkable)) {
    co_return sandbox;
  }
  verdict.emplace(protocol::guest::kNotForkable, "its template was built by an earlier release");
  supplier->client()->show_notice(
      fmt::format("the server is started anew for each use, so that none repeats another's random "
                  "numbers: {}",
                  base::printable(verdict.at(protocol::guest::kNotForkable))));
  supplier->hub().note_unforkable(unforkable->key);
  unforkable->started = std::move(sandbox);
  base::fail(base::ErrorKind::kConflict, "the server cannot be forked");
}

Task<Lease> fork_of_server(SupplierRef supplier, std::string version, Supplier::Make start) {
  if (!supplier->spec().shares.empty()) {
    co_return co_await supplier->copy_of_original(std::move(start));
  }
  std::string started = co_await supplier->snapshot_for(server_purpose(*supplier),
                                                        std::move(version), std::move(start));
  co_return co_await supplier->create(wanted_for_running(supplier->spec(), std::move(started)));
}

}  // namespace

std::string fingerprint_of(const Spec& spec) {
  return short_digest(base::Json::array(
      {spec.name, spec.template_name, spec.command, spec.setup, spec.env, spec.writable,
       to_json(spec.network.policy.value_or(agent::gateway::Policy())),
       describe(spec.network.secrets)}));
}

Task<Lease> parked_server(SupplierRef supplier) {
  const Spec& spec = supplier->spec();
  if (spec.is_lasting) {
    Lease sandbox = co_await supplier->hub().lasting().join(supplier);
    co_await supplier->bring_in(*sandbox);
    co_return sandbox;
  }
  const std::optional<std::string> setup = co_await setup_snapshot(supplier);
  const std::string version =
      short_digest(fingerprint_of(spec) + setup.value_or(setup_version(*supplier)));
  const auto unforkable = std::make_shared<Unforkable>();
  unforkable->key = supplier->owner().tenant + " " + version;
  // A server may hold a shared file open from its start, so such a one is not kept for later.
  const bool wants_fork =
      spec.snapshot && (spec.shares.empty() || spec.isolation == Isolation::kCall);
  if (wants_fork && !supplier->hub().is_unforkable(unforkable->key)) {
    Supplier::Make start = std::bind_front(start_afresh, supplier, setup, unforkable);
    try {
      co_return co_await fork_of_server(supplier, version, std::move(start));
    } catch (const base::Error&) {
      if (!supplier->hub().is_unforkable(unforkable->key)) {
        throw;
      }
    }
  }
  if (unforkable->started) {
    co_return std::move(unforkable->started);
  }
  co_return co_await start_afresh(supplier, setup, nullptr);
}

Task<> discard_setup(SupplierRef supplier) {
  co_await drop_setup_snapshot(*supplier);
  co_await supplier->drop_snapshots_for(server_purpose(*supplier));
}

}  // namespace mayfly::api::mcp
