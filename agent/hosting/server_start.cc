#include "agent/hosting/server_start.h"

#include <nlohmann/json.hpp>

#include "agent/hosting/hosting.h"
#include "agent/hosting/launch.h"
#include "agent/hosting/server_snapshots.h"
#include "agent/hosting/setup.h"
#include "base/text.h"
#include "protocol/parking.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::size_t kMaxUnforkable = 4096;

std::string server_purpose(const Spec& spec) {
  return snapshot_purpose(spec, "server",
                          spec.name.empty() ? fingerprint_of(spec) : short_digest(spec.name));
}

/// What a start that was meant for forking leaves, if the server turns out to be unfit for that.
struct Unforkable {
  std::string key;
  SandboxLease started;
};

/// With `unforkable`, it throws if forks of the server would share random numbers.
Task<SandboxLease> start_afresh(SessionContextRef context, std::optional<std::string> setup,
                                std::shared_ptr<Unforkable> unforkable) {
  const Spec& spec = context->spec();
  SandboxLease sandbox = co_await context->create(wanted_for_starting(*context, std::move(setup)));
  co_await context->sync_in(*sandbox);
  protocol::guest::Exec exec{.command = plan_launch(spec.command).start,
                             .timeout = kTimeoutsToStart * spec.timeout,
                             .parking = protocol::guest::Parking::kPark};
  Strings verdict = co_await run_step(*context, *sandbox, std::move(exec));
  if (!unforkable || verdict.contains(protocol::guest::kForkable)) {
    co_return sandbox;
  }
  verdict.emplace(protocol::guest::kNotForkable, "its template was built by an earlier release");
  context->client()->show_notice(
      fmt::format("the server is started anew for each use, so that none repeats another's random "
                  "numbers: {}",
                  base::printable(verdict.at(protocol::guest::kNotForkable))));
  std::set<std::string>& known = context->hosting().unforkable;
  if (known.size() == kMaxUnforkable) {
    known.erase(known.begin());
  }
  known.insert(unforkable->key);
  unforkable->started = std::move(sandbox);
  base::fail(base::ErrorKind::kConflict, "the server cannot be forked");
}

Task<SandboxLease> fork_of_server(SessionContextRef context, std::string version,
                                  MakeSandbox start) {
  if (!context->spec().shares.empty()) {
    co_return co_await context->fork_original(std::move(start));
  }
  std::string started = co_await snapshot_for(context, server_purpose(context->spec()),
                                              std::move(version), std::move(start));
  co_return co_await context->create(wanted_for_running(context->spec(), std::move(started)));
}

}  // namespace

std::string fingerprint_of(const Spec& spec) {
  return short_digest(base::Json::array(
      {spec.name, spec.template_name, spec.command, spec.setup, spec.env, spec.writable,
       to_json(spec.network.policy.value_or(gateway::Policy())), describe(spec.network.secrets)}));
}

Task<SandboxLease> parked_server(SessionContextRef context) {
  const Spec& spec = context->spec();
  if (spec.is_lasting) {
    SandboxLease sandbox = co_await context->hosting().lasting.join(context);
    co_await context->sync_in(*sandbox);
    co_return sandbox;
  }
  const std::optional<std::string> setup = co_await setup_snapshot(context);
  const std::string version =
      short_digest(fingerprint_of(spec) + setup.value_or(setup_version(*context)));
  const auto unforkable = std::make_shared<Unforkable>();
  unforkable->key = context->owner().tenant + " " + version;
  // A server may hold a shared file open from its start, so such a one is not kept for later.
  const bool wants_fork =
      spec.snapshot && (spec.shares.empty() || spec.isolation == Isolation::kCall);
  if (wants_fork && !context->hosting().unforkable.contains(unforkable->key)) {
    MakeSandbox start = std::bind_front(start_afresh, context, setup, unforkable);
    try {
      co_return co_await fork_of_server(context, version, std::move(start));
    } catch (const base::Error&) {
      if (!context->hosting().unforkable.contains(unforkable->key)) {
        throw;
      }
    }
  }
  if (unforkable->started) {
    co_return std::move(unforkable->started);
  }
  co_return co_await start_afresh(context, setup, nullptr);
}

Task<> discard_setup(SessionContextRef context) {
  co_await drop_snapshots_for(*context, setup_purpose(context->spec()));
  co_await drop_snapshots_for(*context, server_purpose(context->spec()));
}

}  // namespace mayfly::agent::hosting
