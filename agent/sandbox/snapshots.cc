#include "agent/sandbox/snapshots.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/guest/guest_request.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

base::Json audit_details(const Snapshot& snapshot) {
  return {{"sandbox", snapshot.sandbox_id},
          {"snapshot", snapshot.id},
          {"template", snapshot.config.spec.template_name},
          {"digest", snapshot.stack.digest}};
}

Task<> play_script(Vm& vm, const Snapshots::Script& script, snapshot::WorkingSet& touched) {
  // The guest is woken as a fork is, but its packets are dropped.
  WakeInfo wake_info{new_id("sb"), protocol::guest::Link::kNew};
  co_await ask_guest(vm, protocol::guest::Ping(), std::move(wake_info));
  co_await script(vm);
  touched = co_await vm.touched_pages();
}

}  // namespace

Snapshots::Snapshots(Services& services) : services_(services) {
  for (const base::Value& record : services_.store.load(Snapshot::kKind)) {
    follow(record["id"].string(), &record);
  }
}

void Snapshots::follow(const std::string& id, const base::Value* record) {
  if (record != nullptr) {
    const Snapshot& snapshot = by_id_[id] = read_snapshot(*record, services_.files);
    shares_[id] = services_.quotas.take_record_bytes(snapshot.tenant, weight_of(snapshot.config),
                                                     Quotas::Check::kNo);
  } else if (const auto gone = by_id_.extract(id)) {
    shares_.erase(id);
    services_.runtime.pool().forget(gone.mapped().stack.state->name());
  }
}

Task<Snapshot> Snapshots::take(const Caller& caller, Sandbox& sandbox, std::string purpose) {
  // Snapshots of a paused sandbox add no layer, so their records need a limit of their own.
  Quotas::Share share =
      services_.quotas.take_record_bytes(caller.tenant, weight_of(sandbox.record().config));
  LayerStack stack = co_await sandbox.use_exclusively(&Sandbox::capture, nullptr);
  const Snapshot snapshot{.id = new_id("snap"),
                          .tenant = caller.tenant,
                          .sandbox_id = sandbox.record().id,
                          .purpose = std::move(purpose),
                          .created_at = Clock::wall(),
                          .config = sandbox.record().config,
                          .stack = std::move(stack)};
  co_await uninterrupted(add(caller, snapshot, std::move(share)));
  if (services_.fleet != nullptr) {
    // Its files are uploaded, so the sandbox's record can name them. A failure is retried later.
    co_await failure_of(services_.fleet->publish_save(sandbox));
  }
  co_return snapshot;
}

Task<> Snapshots::add(const Caller& caller, const Snapshot& snapshot, Quotas::Share share) {
  co_await services_.commit_shared(to_change(snapshot));
  by_id_[snapshot.id] = snapshot;
  shares_[snapshot.id] = std::move(share);
  co_await services_.record_audit(caller, "snapshot.create", audit_details(snapshot));
}

Snapshot Snapshots::find(const Caller& caller, const std::string& id) const {
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || !caller.reaches(found->second.tenant) ||
      found->second.config.is_hidden_from(caller)) {
    base::fail(base::ErrorKind::kNotFound, "there is no snapshot \"{}\"", base::printable(id));
  }
  return found->second;
}

std::vector<const Snapshot*> Snapshots::list(const Caller& caller,
                                             const std::optional<std::string>& tenant) const {
  std::vector<const Snapshot*> own;
  for (const auto& [id, snapshot] : by_id_) {
    if (caller.lists(snapshot.tenant, tenant) && !snapshot.config.is_hidden_from(caller)) {
      own.push_back(&snapshot);
    }
  }
  std::ranges::sort(own, {},
                    [](const Snapshot* each) { return std::tie(each->created_at, each->id); });
  return own;
}

void Snapshots::rehearse_once(const Snapshot& snapshot, Script script) {
  if (!snapshot.stack.state->working_set) {
    snapshot.stack.state->working_set.emplace();
    services_.background.start(rehearse(snapshot.id, std::move(script)));
  }
}

Task<> Snapshots::rehearse(std::string id, Script script) {
  co_await sleep_for(kRehearsalDelay);
  const AsyncMutex::Lock lock = co_await rehearsing_.lock();
  if (!has(id)) {
    co_return;
  }
  const Snapshot source = by_id_.at(id);
  VmOptions options{.spec = source.config.spec,
                    .source = source.stack,
                    .saving = Saving::kOnce,
                    .uses_pool = false,
                    .tenant = source.tenant};
  try {
    co_await services_.fetch_and_verify(source.stack);
    const std::shared_ptr<Vm> vm = co_await services_.runtime.start(std::move(options));
    Task<> playing = vm->supervise(play_script(*vm, script, *source.stack.state->working_set));
    const bool has_finished = co_await within(kRehearsalLimit, std::move(playing));
    if (!has_finished) {
      base::fail(base::ErrorKind::kGuestFailed, "its rehearsal took over {} s",
                 kRehearsalLimit.count());
    }
  } catch (const base::Error& error) {
    log_info(fmt::format("{} goes without a working set: {}", id, error.what()));
  }
}

Task<> Snapshots::drop(const Caller& caller, Snapshot snapshot) {
  Store::Change change{Snapshot::kKind, snapshot.id};
  co_await services_.commit_shared(std::move(change));
  follow(snapshot.id, nullptr);
  co_await services_.record_audit(caller, "snapshot.delete", audit_details(snapshot));
}

}  // namespace mayfly::agent
