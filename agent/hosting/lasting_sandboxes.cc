#include "agent/hosting/lasting_sandboxes.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <nlohmann/json.hpp>

#include "agent/fleet/fleet.h"
#include "agent/fleet/roaming.h"
#include "agent/hosting/lasting_labels.h"
#include "agent/hosting/server_data.h"
#include "agent/hosting/setup.h"
#include "agent/sandbox/short_ids.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

/// A save stops the guest for a moment, so it waits for the reply to go, and is not made often.
constexpr std::chrono::seconds kSaveDelay{2};
constexpr std::chrono::seconds kSaveInterval{30};
/// For one that a user's command has resumed.
constexpr std::chrono::minutes kIdleBeforePause{5};
constexpr std::size_t kMaxOthersShown = 3;
constexpr std::size_t kVersionDigits = 12;

/// Newest first. A tenant can give its own sandboxes any label, but cannot hide one.
std::vector<SandboxRef> lasting_sandboxes_of(const SessionContext& context) {
  std::vector<SandboxRef> all = context.hub().agent().sandboxes().list(context.owner());
  std::erase_if(all, [&](const SandboxRef& each) {
    return !is_lasting(each->record()) ||
           each->record().config.hidden == context.spec().name.empty();
  });
  std::ranges::reverse(all);
  return all;
}

/// Null if there is none.
SandboxRef find_lasting(const SessionContext& context) {
  const Spec& spec = context.spec();
  const std::string key = lasting_key(spec);
  for (const SandboxRef& each : lasting_sandboxes_of(context)) {
    if (label_in(each->record(), kKeyLabel) == key &&
        (!spec.name.empty() || has_values_of(spec, each->record().config.env, each->secrets()))) {
      return each;
    }
  }
  return nullptr;
}

/// What --data-from names, or null if there is nothing left to do about it.
SandboxRef find_donor(const SessionContext& context, const SandboxRef& current) {
  const std::string& wanted = context.spec().data_from;
  const auto is_meant = [&](const std::string& id) {
    return !id.empty() && abbreviates(wanted, id);
  };
  if (wanted.empty() || (current && (is_meant(current->record().id) ||
                                     is_meant(label_in(current->record(), kDataFromLabel))))) {
    return nullptr;
  }
  std::vector<SandboxRef> found = lasting_sandboxes_of(context);
  std::erase_if(found, [&](const SandboxRef& each) { return !is_meant(each->record().id); });
  if (found.size() != 1) {
    base::fail(base::ErrorKind::kNotFound,
               "--data-from {} fits {} lasting sandboxes, and must fit one. See mayfly ls",
               base::printable(wanted), found.size());
  }
  return found.front();
}

std::string lasting_version(SessionContext& context) {
  const Spec& spec = context.spec();
  // A named server's key leaves its settings out.
  Spec nameless = spec;
  nameless.name.clear();
  const std::string settings = lasting_key(nameless);
  return short_digest(base::Json::array({setup_version(context), spec.writable, settings}))
      .substr(0, kVersionDigits);
}

bool is_outdated(SessionContext& context, const Sandbox& sandbox) {
  // That limit is for a sandbox's whole life, so in time it would cut any server off for good.
  const bool has_sent_much =
      sandbox.record().sent_bytes > context.services().config.gateway.limits.sent_bytes / 2;
  return context.spec().refresh || has_sent_much ||
         label_in(sandbox.record(), kVersionLabel) != lasting_version(context) ||
         !has_values_of(context.spec(), sandbox.record().config.env, sandbox.secrets());
}

/// "server" for "server@1.2", since another version is still the same server.
std::string unversioned_name(const Sandbox& sandbox) {
  const std::string name = label_in(sandbox.record(), kServerLabel);
  return name.substr(0, name.find('@', 1));
}

/// A changed flag or a rotated secret leads to an empty sandbox, which must not look like a loss.
void say_where_data_is(const SessionContext& context, const Sandbox& own) {
  Client& client = *context.client();
  client.show_notice(
      fmt::format("the server keeps its data in the sandbox {}", short_id(own.record().id)));
  std::size_t others = 0;
  for (const SandboxRef& other : lasting_sandboxes_of(context)) {
    const std::string& id = other->record().id;
    if (id != own.record().id && id != label_in(own.record(), kDataFromLabel) &&
        unversioned_name(*other) == unversioned_name(own) && ++others <= kMaxOthersShown) {
      client.show_notice(fmt::format(
          "what it kept under other settings or secrets is in the sandbox {0}. To go on with that, "
          "add --data-from {0}",
          short_id(id)));
    }
  }
  if (others > kMaxOthersShown) {
    client.show_notice(
        fmt::format("it has {} such sandboxes, which never expire. See mayfly ls, and delete those "
                    "that you do not need with mayfly kill",
                    others));
  }
}

/// In a fleet it may be another host's, which can hand it over only while it is paused.
Task<SandboxRef> bring_to_this_host(const SessionContext& context, SandboxRef sandbox) {
  Agent& agent = context.hub().agent();
  const std::string id = sandbox->record().id;
  if (sandbox->is_elsewhere() && sandbox->status() == SandboxStatus::kPaused) {
    co_await agent.roaming()->take_over(id);
    sandbox = agent.sandboxes().find(context.owner(), id);
  }
  if (sandbox->is_elsewhere()) {
    base::fail(base::ErrorKind::kBusy,
               "the server's sandbox {} is running on the host {}. Connect to that host, or try "
               "again when its clients have left",
               id, sandbox->host().name);
  }
  co_return sandbox;
}

/// Until this, it is a sandbox that nobody would find, and that goes if the agent is killed.
Task<> make_lasting(SessionContext& context, Sandbox& sandbox, std::string donor_id) {
  co_await sandbox.capture();
  Strings labels = {{kKeyLabel, lasting_key(context.spec())},
                    {kVersionLabel, lasting_version(context)}};
  if (!donor_id.empty()) {
    labels[kDataFromLabel] = std::move(donor_id);
  }
  Sandbox::Amendment change = [&](SandboxRecord& record, base::Json&) {
    record.metadata.insert(labels.begin(), labels.end());
    record.lifecycle = {.persistent = true};
  };
  co_await sandbox.amend(context.owner(), "sandbox.update", std::move(change));
}

}  // namespace

Task<SandboxLease> LastingSandboxes::join(std::shared_ptr<SessionContext> context) {
  const Spec& spec = context->spec();
  const auto mutex = mutex_for(context->owner().tenant, lasting_key(spec));
  const AsyncMutex::Lock lock = co_await mutex->lock();
  if (agent_.services().fleet) {
    co_await agent_.services().fleet->registry().catch_up();
  }
  // A client whose server is only being started again takes what is there. Otherwise two clients
  // that want different versions would replace each other's for ever.
  const bool is_new = !context->has_joined();
  SandboxRef sandbox = find_lasting(*context);
  const SandboxRef donor = is_new ? find_donor(*context, sandbox) : nullptr;
  SandboxLease built;
  if (!sandbox || donor || (is_new && is_outdated(*context, *sandbox))) {
    built = co_await rebuild(context, sandbox, donor);
    sandbox = built->shared_from_this();
  }
  SandboxLease lease = co_await wake(*context, sandbox);

  const auto policy = spec.network.policy.value_or(gateway::Policy());
  if (lease->record().config.policy != policy) {
    co_await lease->set_policy(context->owner(), policy);
  }
  // A save holds the processes of clients that have long gone, and files as they were then.
  const std::shared_ptr<Usage> usage = usages_.at(lease->record().id);
  if (const std::string run = lease->record().chain->run; run != usage->run) {
    co_await end_server_processes(*context, *lease, false);
    usage->run = run;
    usage->syncer.reset();
  }
  if (is_new || built) {
    say_where_data_is(*context, *lease);
  }
  context->note_joined();
  co_return lease;
}

/// `current` may be null. Its data goes to the new sandbox, unless a donor's does.
Task<SandboxLease> LastingSandboxes::rebuild(std::shared_ptr<SessionContext> context,
                                             SandboxRef current, SandboxRef donor) {
  std::optional<std::string> setup = co_await setup_snapshot(context);
  NewSandbox wanted = wanted_for_starting(*context, std::move(setup));
  std::set<std::string> writable(wanted.writable->begin(), wanted.writable->end());
  writable.insert(kListsFolder);
  SandboxLease source = donor ? donor : current;
  if (source) {
    source = co_await wake(*context, source);
    const auto theirs = source->record().config.writable.value_or(std::vector<std::string>());
    writable.insert(theirs.begin(), theirs.end());
  }
  wanted.writable.emplace(writable.begin(), writable.end());
  const SandboxLease made = co_await context->create(std::move(wanted));
  co_await note_installed_files(*context, *made);

  // Its clients must write no more there. Their next requests wait for their turn, and come here.
  if (current && usages_.contains(current->record().id)) {
    const std::shared_ptr<Usage> usage = usages_.at(current->record().id);
    if (usage->sandbox->status() == SandboxStatus::kRunning) {
      co_await end_server_processes(*context, *usage->sandbox, !usage->run.empty());
    }
  }
  std::string donor_id;
  if (source) {
    co_await copy_server_data(*context, *source, *made);
    donor_id = donor ? donor->record().id : label_in(source->record(), kDataFromLabel);
  }
  co_await make_lasting(*context, *made, std::move(donor_id));
  SandboxLease lease = hold(made->shared_from_this());
  if (current && !donor) {
    co_await source->remove(context->owner(), "its server was set up again, and has its data");
  }
  co_return lease;
}

Task<SandboxLease> LastingSandboxes::wake(SessionContext& context, SandboxRef sandbox) {
  SandboxLease lease = hold(co_await bring_to_this_host(context, std::move(sandbox)));
  std::optional<std::string> crash;
  const Failure failure = co_await failure_of(into(crash, lease->resume(context.owner())));
  const SandboxRecord& record = lease->record();
  if (failure) {
    base::fail(failure->kind(), "the sandbox {} has the server's data, and cannot be resumed: {}",
               record.id, failure->what());
  }
  if (crash && record.last_save) {
    context.client()->show_notice(fmt::format(
        "the server's sandbox is back at its last save, of {}, because it had failed: {}",
        base::time_text(record.last_save->at), base::printable(*crash)));
  }
  co_return lease;
}

SandboxLease LastingSandboxes::hold(SandboxRef sandbox) {
  std::shared_ptr<Usage>& usage = usages_[sandbox->record().id];
  if (!usage) {
    usage = std::make_shared<Usage>();
  }
  usage->sandbox = sandbox;
  ++usage->leases;
  return {sandbox.get(), [this, usage, sandbox](Sandbox*) {
            if (--usage->leases == 0) {
              usages_.erase(sandbox->record().id);
              background_.start(pause_if_unused(sandbox));
            }
          }};
}

std::shared_ptr<AsyncMutex> LastingSandboxes::mutex_for(const std::string& tenant,
                                                        const std::string& key) {
  std::weak_ptr<AsyncMutex>& known = mutex_[tenant + " " + key];
  auto mutex = known.expired() ? std::make_shared<AsyncMutex>() : known.lock();
  known = mutex;
  return mutex;
}

void LastingSandboxes::save_soon(const Sandbox& sandbox, std::shared_ptr<Client> client) {
  const auto found = usages_.find(sandbox.record().id);
  if (found != usages_.end() && !std::exchange(found->second->is_save_due, true)) {
    background_.start(save(found->second, std::move(client)));
  }
}

Task<> LastingSandboxes::save(std::shared_ptr<Usage> usage, std::shared_ptr<Client> client) {
  const Clock::duration rest = usage->next_save_at - Clock::now();
  co_await sleep_for(std::max<Clock::duration>(rest, kSaveDelay));
  usage->is_save_due = false;
  usage->next_save_at = Clock::now() + kSaveInterval;
  const SandboxRef sandbox = usage->sandbox;
  if (usage->leases == 0 || sandbox->status() != SandboxStatus::kRunning) {
    co_return;
  }
  Stack saved;
  const Failure failure = co_await failure_of(into(saved, sandbox->capture()));
  if (failure) {
    client->show_notice(fmt::format("the server's data could not be saved: {}", failure->what()));
  }
}

std::shared_ptr<Client> LastingSandboxes::syncer_of(const Sandbox& sandbox) const {
  const auto found = usages_.find(sandbox.record().id);
  auto syncer = found == usages_.end() ? nullptr : found->second->syncer.lock();
  return syncer && !syncer->outbox().is_closed() ? syncer : nullptr;
}

std::shared_ptr<Client> LastingSandboxes::appoint_syncer(const Sandbox& sandbox,
                                                         std::shared_ptr<Client> client) {
  if (auto syncer = syncer_of(sandbox)) {
    return syncer;
  }
  // By what it remembers of the copy, files that a crash took back would seem to have been deleted.
  client->post_file_job(kForget, sandbox.record().id);
  usages_.at(sandbox.record().id)->syncer = client;
  return client;
}

void LastingSandboxes::pause_unused() {
  std::erase_if(mutex_, [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [id, sandbox] : agent_.sandboxes().all()) {
    if (is_lasting(sandbox->record()) && sandbox->status() == SandboxStatus::kRunning &&
        sandbox->idle_time() >= kIdleBeforePause) {
      background_.start(pause_if_unused(sandbox));
    }
  }
}

Task<> LastingSandboxes::pause_if_unused(SandboxRef sandbox) {
  const SandboxRecord& record = sandbox->record();
  const auto mutex = mutex_for(record.tenant, label_in(record, kKeyLabel));
  const AsyncMutex::Lock lock = co_await mutex->lock();
  if (!usages_.contains(record.id) && sandbox->status() == SandboxStatus::kRunning) {
    // If this fails, as for want of storage, the sandbox runs on and pause_unused() tries again.
    const Caller nobody{.tenant = record.tenant};
    co_await sandbox->pause(nobody);
  }
}

}  // namespace mayfly::agent::hosting
