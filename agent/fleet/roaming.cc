#include "agent/fleet/roaming.h"

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

using namespace std::chrono_literals;

constexpr auto kTidyInterval = 10min;
/// A template's files are large, and the next snapshot would upload them again.
constexpr auto kLayerGrace = 24h;
/// For a peer to fetch a sandbox's files.
constexpr auto kMoveLimit = 1h;

}  // namespace

Roaming::Roaming(Services& services, Keys& keys, Snapshots& snapshots, Sandboxes& sandboxes)
    : services_(services), fleet_(*services.fleet), sandboxes_(sandboxes) {
  Registry& registry = fleet_.registry();
  registry.follow("key", std::bind_front(&Keys::follow, &keys));
  registry.follow(Snapshot::kKind, std::bind_front(&Snapshots::follow, &snapshots));
  registry.follow(SandboxRecord::kKind, std::bind_front(&Roaming::follow, this));
  registry.follow(TenantTemplates::kKind, [this](const std::string& id, const base::Value* record) {
    services_.runtime.pool().forget(services_.tenant_templates.follow(id, record));
  });
}

SandboxRecord Roaming::read(const base::Value& json, gateway::Secrets& secrets) {
  SandboxRecord record = read_sandbox_record(json, services_.files, Whose::kAnotherHosts);
  if (!record.secrets.empty()) {
    secrets = gateway::unseal_secrets(record.secrets, fleet_.vault(), record.id);
  }
  return record;
}

void Roaming::follow(const std::string& id, const base::Value* record) {
  memory_elsewhere_.erase(id);
  if (record == nullptr || (*record)["host"].string() == fleet_.id()) {
    sandboxes_.forget_elsewhere(id);
    return;
  }
  gateway::Secrets secrets;
  SandboxRecord theirs = read(*record, secrets);
  if (theirs.status == SandboxStatus::kRunning) {
    memory_elsewhere_[id] = services_.quotas.take_memory(
        theirs.tenant, theirs.config.spec.memory_bytes, Quotas::Check::kNo);
  }
  sandboxes_.note_elsewhere(std::move(theirs), std::move(secrets),
                            {(*record)["host"].string(), (*record)["host_name"].string()});
}

Task<> Roaming::run() {
  return both(fleet_.take_part(), both(keep_in_step(), tidy_now_and_then()));
}

Task<> Roaming::keep_in_step() {
  std::uint64_t sealed_in = 0;
  for (bool is_swept = false;;) {
    co_await sleep_for(500ms);
    if (is_stopping_ || !fleet_.has_joined()) {
      continue;
    }
    if (!fleet_.has_moved_in()) {
      const std::function<Task<>()> publish = [this] { return publish_first_time(); };
      co_await settle("", fleet_.move_in(publish));
    } else {
      settle_all();
      // Only now is every file claimed that a record names.
      if (!std::exchange(is_swept, true)) {
        services_.background.start(sandboxes_.sweep_once_recovered());
      }
      if (std::exchange(sealed_in, fleet_.joins()) != fleet_.joins()) {
        services_.background.start(fleet_.registry().seal_clear_env());
      }
    }
  }
}

Task<> Roaming::publish_first_time() {
  const std::map<std::string, SandboxRef> all = sandboxes_.all();
  for (const auto& [id, sandbox] : all) {
    co_await sandbox->settle_with_fleet();
  }
}

void Roaming::settle_all() {
  for (const auto& [id, sandbox] : sandboxes_.all()) {
    if ((!sandbox->is_published() || fleet_.owner_of(id) != fleet_.id()) &&
        busy_.insert(id).second) {
      services_.background.start(settle(id, sandbox->settle_with_fleet()));
    }
  }
  for (const auto& [id, record] : fleet_.registry().all(SandboxRecord::kKind)) {
    if (record.json["host"].string() == fleet_.id() && !sandboxes_.is_here(id) &&
        busy_.insert(id).second) {
      services_.background.start(settle(id, reclaim(id)));
    }
  }
}

/// The record names this host, which has no such sandbox. A paused one is whole in the store, and
/// if it had expired it will do so again. Any other ended, or never started, while etcd was out of
/// reach.
Task<> Roaming::reclaim(std::string id) {
  const Record* record = fleet_.registry().find(SandboxRecord::kKind, id);
  if (record == nullptr || fleet_.owner_of(id) != fleet_.id() || sandboxes_.is_here(id)) {
    co_return;
  }
  bool is_taken = false;
  const bool is_paused = record->json["status"].string() == name_of(SandboxStatus::kPaused);
  Task<> work =
      is_paused ? do_take_over(id, Taking::kPaused, is_taken) : fleet_.withdraw(id, fleet_.id());
  co_await uninterrupted(std::move(work));
}

/// What fails is tried again, after a while.
Task<> Roaming::settle(std::string id, Task<> work) {
  Failure failure;
  {
    const base::ScopeExit free([&] {
      busy_.erase(id);
      freed_.notify();
    });
    failure = co_await failure_of(std::move(work));
    if (failure) {
      co_await sleep_for(2s);
    }
  }
  if (failure && std::exchange(last_failure_, failure->what()) != failure->what()) {
    log_warning(fmt::format("the fleet's records are behind this host: {}", failure->what()));
  }
}

Task<> Roaming::tidy_now_and_then() {
  while (true) {
    co_await sleep_for(kTidyInterval);
    try {
      const std::map<std::string, SandboxRef> others = sandboxes_.elsewhere();
      for (const auto& [id, sandbox] : others) {
        co_await sandbox->expire_without_host();
      }
      co_await fleet_.registry().seal_clear_env();
      co_await fleet_.collect(kLayerGrace);
    } catch (const base::Error& error) {
      log_warning(fmt::format("cannot tidy the fleet's records: {}", error.what()));
    }
  }
}

Task<bool> Roaming::take_over(std::string id) { return take_over(std::move(id), Taking::kPaused); }

Task<bool> Roaming::rescue(std::string id) {
  const bool is_alive = co_await fleet_.does_host_answer(id);
  if (is_alive) {
    base::fail(base::ErrorKind::kConflict,
               "the host of {} is cut off from etcd but still takes connections, so the sandbox "
               "may be running there",
               id);
  }
  co_return co_await take_over(id, Taking::kAlsoStranded);
}

Task<bool> Roaming::take_over(std::string id, Taking taking) {
  while (!busy_.insert(id).second) {
    co_await freed_.wait();
  }
  const base::ScopeExit free([&] {
    busy_.erase(id);
    freed_.notify();
  });
  bool is_taken = fleet_.owner_of(id) == fleet_.id();
  if (!is_taken) {
    co_await uninterrupted(do_take_over(id, taking, is_taken));
  }
  co_return is_taken;
}

/// This host stores its record first. If it then fails to become the owner, or cannot tell, it has
/// a paused sandbox that it will not start, and drops that once the registry says so.
Task<> Roaming::do_take_over(std::string id, Taking taking, bool& is_taken) {
  if (sandboxes_.all().contains(id)) {
    const SandboxRef stale = sandboxes_.all().at(id);
    co_await stale->settle_with_fleet();
  }
  const Record* found = fleet_.registry().find(SandboxRecord::kKind, id);
  if (found == nullptr || sandboxes_.is_here(id)) {
    co_return;
  }
  const Revision seen = found->changed;
  gateway::Secrets secrets;
  SandboxRecord record = read(found->json, secrets);
  if (record.status != SandboxStatus::kPaused) {
    if (taking == Taking::kPaused || !record.last_save || fleet_.member(fleet_.owner_of(id))) {
      co_return;
    }
    if (std::exchange(record.status, SandboxStatus::kFailed) == SandboxStatus::kRunning) {
      record.error =
          fmt::format("its host, {}, stopped answering", found->json["host_name"].string());
    }
  }
  if (fleet_.owner_of(id) != fleet_.id()) {
    record.used_at = Clock::wall();
  }
  co_await fleet_.bring(record.chain->stack);
  const SandboxRef sandbox = co_await sandboxes_.move_in(std::move(record), std::move(secrets));
  is_taken = co_await fleet_.take_over(id, seen);
  if (is_taken) {
    const Caller nobody{.tenant = sandbox->record().tenant};
    co_await services_.record_audit(nobody, "sandbox.arrive", sandbox->audit_details());
  }
}

Task<FleetHandle::Drained> Roaming::drain(Caller caller) {
  co_await fleet_.set_draining(true);
  FleetHandle::Drained drained;
  const std::map<std::string, SandboxRef> all = sandboxes_.all();
  for (const auto& [id, sandbox] : all) {
    if (sandbox->record().lifecycle.persistent && sandbox->status() != SandboxStatus::kFailed &&
        fleet_.owner_of(id) == fleet_.id()) {
      caller.tenant = sandbox->record().tenant;
      try {
        const std::string host = co_await move_away(caller, sandbox);
        drained.moved[id] = host;
      } catch (const base::Error& error) {
        drained.failures[id] = error.what();
      }
    }
  }
  co_return drained;
}

/// If this fails after the pause, any use resumes the sandbox here.
Task<std::string> Roaming::move_away(Caller caller, SandboxRef sandbox) {
  const std::string id = sandbox->record().id;
  const std::optional<SnapshotChain>& chain = sandbox->record().chain;
  Needs needs = fleet_.needs_of(SandboxRecord::kKind, id);
  if (chain) {
    needs.cpu_features =
        needed_cpu_features(chain->stack.state->open(), fleet_.self().cpu_features);
  }
  if (!needs.fits_cpu_of(choose(fleet_.members(), needs, fleet_.id()).value_or(Member()))) {
    base::fail(base::ErrorKind::kConflict, "no other host has the CPU features that it uses");
  }
  const bool was_running = sandbox->status() == SandboxStatus::kRunning;
  co_await sandbox->pause(caller);
  needs.files = fleet_.needs_of(SandboxRecord::kKind, id).files;
  const Member peer = choose(fleet_.members(), needs, fleet_.id()).value_or(fleet_.self());
  HttpRequest request{"POST", fmt::format("/v1/hosts/{}/sandboxes", peer.id), "",
                      base::to_json_text({{"sandbox_id", id}, {"resume", was_running}})};
  request.fields = fmt::format("{}: {}\r\n", kPeerField,
                               fleet_.vouch(peer, request.method, request.target, true));
  const HttpReply reply = co_await fleet_.client().ask(peer.url, request, kMoveLimit);
  if (reply.status != 204) {
    const auto answer = base::Value::parse_json(reply.body, "a peer's reply");
    base::fail(base::ErrorKind::kBusy, "{} did not take it: {}", peer.name,
               base::printable(answer["error"].string(), 1000));
  }
  co_await fleet_.registry().catch_up();
  co_await sandbox->settle_with_fleet();
  co_return peer.name;
}

}  // namespace mayfly::agent::fleet
