#include "agent/sandbox/sandboxes.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/async/time_slice.h"
#include "agent/store/full_disk.h"
#include "agent/store/keys.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

/// On KVM, a VM that cannot be paused waits for the next agent. In the emulated host it would be
/// lost with the machine, so there the stop waits for room on the disk or in memory.
Task<> pause_for_stop(SandboxRef sandbox, bool is_emulated) {
  for (bool is_first = true;; is_first = false) {
    const Failure failure = co_await failure_of(sandbox->exclusively(
        &Sandbox::save_and_end, sandbox->record().actor(), "the agent stopped"));
    if (!failure) {
      co_return;
    }
    // A guest that waits for memory gets it as the other sandboxes are paused.
    const bool lacks_room = is_due_to_full_disk(*failure) || failure->kind() == ErrorKind::kBusy;
    const bool waits = is_emulated && lacks_room;
    if (is_first || !waits) {
      log_warning(fmt::format("cannot pause {}: {}{}", sandbox->record().id, failure->what(),
                              waits ? ". The stop waits for that" : ""));
    }
    if (!waits) {
      co_return;
    }
    co_await sleep_for(std::chrono::seconds(2));
  }
}

/// A save holds descriptors and has its guest's memory written to the page cache, so only some
/// run at once. If none of those ends for a while, more begin, since guests can hang on purpose.
Task<> pause_in_turn(std::vector<SandboxRef> sandboxes, bool is_emulated, TaskGroup& pausing) {
  constexpr std::size_t kAtOnce = 32;
  constexpr std::chrono::seconds kPatience{5};
  std::size_t most = kAtOnce;
  for (SandboxRef& sandbox : sandboxes) {
    while (pausing.size() >= most) {
      const bool one_ended = co_await within(kPatience, pausing.changed());
      most += one_ended ? 0 : kAtOnce;
    }
    pausing.start(pause_for_stop(std::move(sandbox), is_emulated));
  }
  co_await pausing.until_empty();
}

/// Each snapshot and fork may add to what it inherits, so a limit on the request is not enough.
void check_size(const Strings& strings, std::string_view field) {
  if (weight_of(strings) > base::kMiB) {
    base::fail(ErrorKind::kTooLarge, "\"{}\" is over 1 MiB, with what the sandbox inherits", field);
  }
}

/// A failure is only logged: the sandbox still has its files, and its servers get the placeholders.
gateway::Secrets open_secrets(const SandboxRecord& record, Vault& vault) {
  try {
    return record.secrets.empty() ? gateway::Secrets()
                                  : gateway::unseal_secrets(record.secrets, vault, record.id);
  } catch (const base::Error& error) {
    log_warning(fmt::format("{} goes on without its secrets: {}", record.id, error.what()));
    return {};
  }
}

}  // namespace

Sandboxes::Sandboxes(Services& services, Snapshots& snapshots)
    : services_(services), snapshots_(snapshots) {
  for (const base::Value& json : services_.store.load(SandboxRecord::kKind)) {
    SandboxRecord record = read_sandbox_record(json, services_.files);
    gateway::Secrets secrets = open_secrets(record, services_.vault);
    by_id_[json["id"].string()] = make(std::move(record), std::move(secrets));
  }
}

Task<> Sandboxes::recover() {
  std::set<std::string> runs;
  const auto note_run = [&](const SandboxRef& sandbox) {
    if (sandbox->record().status == SandboxStatus::kRunning) {
      runs.insert(sandbox->record().chain->run);
    }
  };
  co_await for_each(note_run);
  auto waiting = co_await services_.runtime.find_survivors(runs);
  const std::map<std::string, SandboxRef> stored = by_id_;
  for (const auto& [id, sandbox] : stored) {
    const SandboxRecord& record = sandbox->record();
    const bool ran = record.status == SandboxStatus::kRunning;
    recovering_.start(sandbox->exclusively(&Sandbox::recover,
                                           ran ? std::move(waiting[record.chain->run]) : nullptr));
    // The task does its work in later turns, which would be long if thousands began at once.
    co_await next_turn();
  }
  services_.background.start(recovering_.during(recovering_.until_empty()));
}

Task<> Sandboxes::sweep_once_recovered() {
  co_await recovering_.until_empty();
  co_await services_.files.sweep();
}

Task<> Sandboxes::pause_all() {
  std::vector<SandboxRef> running;
  const auto note_running = [&](const SandboxRef& sandbox) {
    if (sandbox->status() == SandboxStatus::kRunning) {
      running.push_back(sandbox);
    }
  };
  co_await for_each(note_running);
  if (!running.empty()) {
    log_info(fmt::format("pausing the running sandboxes: {}", running.size()));
  }
  TaskGroup pausing;
  co_await pausing.during(
      pause_in_turn(std::move(running), services_.config.accel == Accel::kEmulated, pausing));

  // The agent's end would otherwise cancel the timers of all of them in one turn.
  for (auto next = by_id_.begin(); next != by_id_.end();) {
    const std::string id = next->first;
    next->second->stop_timers();
    co_await next_turn();
    next = by_id_.upper_bound(id);
  }
}

Task<SandboxRef> Sandboxes::create(const Caller& caller, NewSandbox wanted) {
  NetworkOptions& network = wanted.network;
  network.check(caller);
  network.add_variables(wanted.env);
  Quotas::Share share = admit(caller.tenant);
  SandboxRecord record{.id = new_id("sb"),
                       .tenant = caller.tenant,
                       .lifecycle = wanted.lifecycle,
                       .metadata = std::move(wanted.metadata)};
  std::shared_ptr<const Template> source;
  if (wanted.from_snapshot) {
    Snapshot snapshot = snapshots_.find(caller, *wanted.from_snapshot);
    record.from_snapshot = snapshot.id;
    record.config = std::move(snapshot.config);
    record.chain = SnapshotChain{.stack = std::move(snapshot.stack)};
    record.last_save = LastSave{.at = snapshot.created_at};
  } else {
    if (!wanted.origin) {
      wanted.origin =
          co_await find_origin(services_, caller, wanted.template_name, wanted.memory_bytes);
    }
    source = wanted.origin->built_in;
    record.config.spec = std::move(wanted.origin->spec);
    record.config.policy = services_.config.default_policy;
    record.chain = SnapshotChain{.stack = std::move(wanted.origin->stack)};
  }

  SandboxConfig& config = record.config;
  if (config.writable && wanted.writable && config.writable != wanted.writable) {
    base::fail(ErrorKind::kInvalid,
               "\"writable\" cannot differ from the list that the snapshot has");
  }
  const bool confine = wanted.writable && !config.writable;
  if (confine) {
    config.writable = std::move(wanted.writable);
  }
  if (record.last_save) {
    record.last_save->needs_confining = confine;
  }
  wanted.env.merge(config.env);
  config.env = std::move(wanted.env);
  check_size(config.env, "env");
  config.policy = network.policy.value_or(config.policy);
  config.hidden |= wanted.hidden;
  record.unplugged = network.unplugged;
  if (!network.unplugged) {
    co_await services_.require_network_for(config.policy);
  }

  SandboxRef sandbox = make(std::move(record), std::move(network.secrets), std::move(share));
  const LaunchOptions how{confine, wanted.from_snapshot || wanted.origin->is_template};
  try {
    co_await uninterrupted(start(caller, sandbox, how));
  } catch (const base::Error& error) {
    if (source && error.kind() == ErrorKind::kCorrupt) {
      services_.templates.discard(*source);
    }
    throw;
  }
  co_return sandbox;
}

Task<std::vector<SandboxRef>> Sandboxes::fork(const Caller& caller, Sandbox& parent, Forks wanted) {
  // What cannot work is refused before the parent is disturbed.
  const std::uint64_t memory = wanted.count * parent.record().config.spec.memory_bytes;
  services_.quotas.take_memory(caller.tenant, memory).reset();
  std::vector<Quotas::Share> shares;
  while (shares.size() < wanted.count) {
    shares.push_back(admit(caller.tenant));
  }
  const LayerStack stack = co_await parent.use_exclusively(&Sandbox::capture, nullptr);

  Lifecycle lifecycle = parent.record().lifecycle;
  lifecycle.ttl = wanted.ttl ? wanted.ttl : lifecycle.ttl;
  lifecycle.persistent = false;
  Strings metadata = std::move(wanted.metadata);
  metadata.insert(parent.record().metadata.begin(), parent.record().metadata.end());
  metadata[kParentLabel] = parent.record().id;
  metadata.erase(kTreeLabel);
  if (wanted.as_tree) {
    metadata[kTreeLabel] = new_id("tree");
  }
  check_size(metadata, "metadata");

  std::vector<SandboxRef> children;
  for (Quotas::Share& share : shares) {
    SandboxRecord record{.id = new_id("sb"),
                         .tenant = caller.tenant,
                         .lifecycle = lifecycle,
                         .metadata = metadata,
                         .config = parent.record().config,
                         .unplugged = parent.record().unplugged,
                         .chain = SnapshotChain{.stack = stack},
                         .last_save = parent.record().last_save};
    children.push_back(make(std::move(record), parent.secrets(), std::move(share)));
  }
  co_await uninterrupted(start_all(caller, children));
  base::Json details = parent.record().audit_details();
  details["fork_digest"] = stack.digest;
  for (const SandboxRef& child : children) {
    details["children"].push_back(child->record().id);
  }
  services_.audit.record(caller, "sandbox.fork", details);
  co_return children;
}

Task<> Sandboxes::start_all(const Caller& caller, const std::vector<SandboxRef>& children) {
  TaskGroup starting;
  Failure failure;
  for (const SandboxRef& child : children) {
    starting.start(attempt(start(caller, child, LaunchOptions()), failure));
  }
  co_await starting.until_empty();
  if (!failure) {
    co_return;
  }
  for (const SandboxRef& child : children) {
    if (by_id_.contains(child->record().id)) {
      co_await attempt(
          child->exclusively(&Sandbox::remove, caller, "a sibling could not be started"), failure);
    }
  }
  rethrow(failure);
}

/// Sandboxes that are not running have no count of their own, so their records have to fit.
Quotas::Share Sandboxes::admit(const std::string& tenant) {
  services_.quotas.take_record_bytes(tenant, 0).reset();
  return services_.quotas.take_sandbox(tenant);
}

SandboxRef Sandboxes::make(SandboxRecord record, gateway::Secrets secrets, Quotas::Share share) {
  if (record.status == SandboxStatus::kStarting) {
    record.created_at = Clock::wall();
    record.digest = record.chain->stack.digest;
    record.secrets = secrets.empty() ? "" : seal_secrets(secrets, services_.vault, record.id);
  }
  return std::make_shared<Sandbox>(services_, std::move(record), std::move(secrets),
                                   std::move(share),
                                   [this](const Sandbox& gone) { by_id_.erase(gone.record().id); });
}

Task<> Sandboxes::start(const Caller& caller, SandboxRef sandbox, LaunchOptions how) {
  starting_.insert(sandbox->record().id);
  const base::ScopeExit started([&] { starting_.erase(sandbox->record().id); });
  co_await sandbox->exclusively(&Sandbox::start, caller, how);
  if (sandbox->status() != SandboxStatus::kDeleted) {
    by_id_[sandbox->record().id] = sandbox;
  }
}

Task<SandboxRef> Sandboxes::add(SandboxRecord record, gateway::Secrets secrets) {
  record.secrets = secrets.empty() ? "" : seal_secrets(secrets, services_.vault, record.id);
  co_await services_.files.sync();
  co_await services_.store.commit(to_change(record));
  const SandboxRef sandbox = make(std::move(record), std::move(secrets));
  by_id_[sandbox->record().id] = sandbox;
  sandbox->start_timers();
  co_return sandbox;
}

SandboxRef Sandboxes::find(const Caller& caller, const std::string& id) const {
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || !found->second->record().is_visible_to(caller)) {
    fail_no_sandbox(id);
  }
  return found->second;
}

SandboxRef Sandboxes::find_for_anyone(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() || found->second->record().config.hidden ? nullptr : found->second;
}

Task<> Sandboxes::for_each(std::function<void(const SandboxRef&)> visit) const {
  constexpr int kVisitsPerStep = 64;
  TimeSlice slice;
  for (auto next = by_id_.begin(); next != by_id_.end();) {
    for (int visits = 0; visits < kVisitsPerStep && next != by_id_.end(); ++visits) {
      visit((next++)->second);
    }
    if (next == by_id_.end()) {
      break;
    }
    const std::string id = next->first;
    co_await slice.pause_if_due();
    next = by_id_.lower_bound(id);
  }
}

}  // namespace mayfly::agent
