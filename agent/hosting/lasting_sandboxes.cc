#include "agent/hosting/lasting_sandboxes.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <nlohmann/json.hpp>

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

using SandboxInfos = std::vector<SandboxInfo>;

/// Newest first, on any host. A tenant can give its own sandboxes any label, but cannot hide one.
Task<SandboxInfos> list_lasting(SessionContext& context) {
  SandboxInfos all = co_await context.service().list(context.request(), std::nullopt);
  std::erase_if(all, [&](const SandboxInfo& each) {
    return !is_lasting(*each.record) || each.record->config.hidden == context.spec().name.empty();
  });
  std::ranges::reverse(all);
  co_return all;
}

/// The key leaves these out, since a hash in a label would let them be guessed.
bool has_values_of(const Spec& spec, const SandboxInfo& sandbox) {
  // A sandbox's variables also hold its secrets' placeholders.
  return std::ranges::includes(sandbox.record->config.env, spec.env) &&
         sandbox.secrets_digest == digest_of(spec.network.secrets);
}

/// Null if there is none.
const SandboxInfo* find_lasting(const Spec& spec, const SandboxInfos& all) {
  const std::string key = lasting_key(spec);
  const auto found = std::ranges::find_if(all, [&](const SandboxInfo& each) {
    return label_in(*each.record, kKeyLabel) == key &&
           (!spec.name.empty() || has_values_of(spec, each));
  });
  return found == all.end() ? nullptr : &*found;
}

/// What --data-from names. Null if it names nothing, or if that data has been copied already.
const SandboxInfo* find_donor(const Spec& spec, const SandboxInfos& all,
                              const SandboxInfo* current) {
  const auto is_meant = [&](const std::string& id) {
    return !id.empty() && abbreviates(spec.data_from, id);
  };
  if (spec.data_from.empty() ||
      (current != nullptr &&
       (is_meant(current->record->id) || is_meant(label_in(*current->record, kDataFromLabel))))) {
    return nullptr;
  }
  const auto fits = [&](const SandboxInfo& each) { return is_meant(each.record->id); };
  if (const auto count = std::ranges::count_if(all, fits); count != 1) {
    base::fail(base::ErrorKind::kNotFound,
               "--data-from {} fits {} lasting sandboxes, and must fit one. See mayfly ls",
               base::printable(spec.data_from), count);
  }
  return &*std::ranges::find_if(all, fits);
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

bool is_outdated(SessionContext& context, const SandboxInfo& sandbox) {
  // That limit is for a sandbox's whole life, so in time it would cut any server off for good.
  const bool has_sent_much =
      sandbox.record->sent_bytes > context.config().gateway.limits.sent_bytes / 2;
  return context.spec().refresh || has_sent_much ||
         label_in(*sandbox.record, kVersionLabel) != lasting_version(context) ||
         !has_values_of(context.spec(), sandbox);
}

/// "server" for "server@1.2", since another version is still the same server.
std::string unversioned_name(const SandboxRecord& record) {
  const std::string name = label_in(record, kServerLabel);
  return name.substr(0, name.find('@', 1));
}

/// A changed flag or a rotated secret leads to an empty sandbox, which must not look like a loss.
void say_where_data_is(Client& client, const SandboxRecord& own, const SandboxInfos& all) {
  client.show_notice(fmt::format("the server keeps its data in the sandbox {}", short_id(own.id)));
  std::size_t others = 0;
  for (const SandboxInfo& other : all) {
    const std::string& id = other.record->id;
    if (id != own.id && id != label_in(own, kDataFromLabel) &&
        unversioned_name(*other.record) == unversioned_name(own) && ++others <= kMaxOthersShown) {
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
Task<SandboxHandle> move_to_this_host(SessionContext& context, SandboxInfo info) {
  const std::string id = info.record->id;
  if (info.is_elsewhere && info.status == SandboxStatus::kPaused) {
    co_await context.service().take_over(context.request(), id);
    info = co_await context.service().describe(context.request(), id);
  }
  if (info.is_elsewhere) {
    base::fail(base::ErrorKind::kBusy,
               "the server's sandbox {} is running on the host {}. Connect to that host, or try "
               "again when its clients have left",
               id, info.host_name);
  }
  co_return context.local().find(id);
}

/// Until this, no client would find the sandbox, and it expires if the agent is killed.
Task<> make_lasting(SessionContext& context, const SandboxHandle& sandbox, std::string donor_id) {
  co_await sandbox.save();
  Strings labels = {{kKeyLabel, lasting_key(context.spec())},
                    {kVersionLabel, lasting_version(context)}};
  if (!donor_id.empty()) {
    labels[kDataFromLabel] = std::move(donor_id);
  }
  const Lifecycle persistent{.persistent = true};
  co_await sandbox.add_labels(std::move(labels), persistent);
}

}  // namespace

std::string label_in(const SandboxRecord& record, const std::string& name) {
  const auto found = record.metadata.find(name);
  return found == record.metadata.end() ? "" : found->second;
}

bool is_lasting(const SandboxRecord& record) {
  return record.metadata.contains(kKeyLabel) && !record.metadata.contains(kParentLabel);
}

Task<SandboxLease> LastingSandboxes::join(SessionContextRef context) {
  const Spec& spec = context->spec();
  const KeyedMutex::Lock lock =
      co_await mutexes_.lock(context->owner().tenant + " " + lasting_key(spec));
  SandboxInfos all = co_await list_lasting(*context);
  // A client whose server is only being started again takes what is there. Otherwise two clients
  // that want different versions would replace each other's for ever.
  const bool is_new = !context->has_joined;
  const SandboxInfo* current = find_lasting(spec, all);
  const SandboxInfo* donor = is_new ? find_donor(spec, all, current) : nullptr;
  SandboxLease built;
  if (current == nullptr || donor != nullptr || (is_new && is_outdated(*context, *current))) {
    built = co_await rebuild(context, current, donor);
  }
  SandboxInfo chosen = built ? built->info() : *current;
  if (built && current != nullptr && donor == nullptr) {
    // It has been replaced.
    all.erase(all.begin() + (current - all.data()));
  }
  SandboxLease lease = co_await wake(*context, std::move(chosen));

  const auto policy = spec.network.policy.value_or(gateway::Policy());
  if (lease->record().config.policy != policy) {
    co_await lease->set_policy(policy);
  }
  // A save holds the processes of clients that have long gone, and files as they were then.
  const std::shared_ptr<Usage> usage = usages_.at(lease->id());
  if (const std::string run = lease->record().chain->run; run != usage->run) {
    co_await end_server_processes(*context, *lease, false);
    usage->run = run;
    usage->syncer.reset();
  }
  if (is_new || built) {
    say_where_data_is(*context->client(), lease->record(), all);
  }
  context->has_joined = true;
  co_return lease;
}

/// The data of `current`, if there is one, goes to the new sandbox, unless a donor's does.
Task<SandboxLease> LastingSandboxes::rebuild(SessionContextRef context, const SandboxInfo* current,
                                             const SandboxInfo* donor) {
  std::optional<std::string> setup = co_await setup_snapshot(context);
  NewSandbox wanted = wanted_for_starting(*context, std::move(setup));
  std::set<std::string> writable(wanted.writable->begin(), wanted.writable->end());
  writable.insert(kListsFolder);
  SandboxLease source;
  if (const SandboxInfo* with_data = donor != nullptr ? donor : current) {
    source = co_await wake(*context, *with_data);
    const auto theirs = source->record().config.writable.value_or(std::vector<std::string>());
    writable.insert(theirs.begin(), theirs.end());
  }
  wanted.writable.emplace(writable.begin(), writable.end());
  const SandboxLease made = co_await context->create(std::move(wanted));
  co_await note_installed_files(*context, *made);

  // Its clients must write no more there. Their next requests wait for their turn, and come here.
  if (current != nullptr && usages_.contains(current->record->id)) {
    const std::shared_ptr<Usage> usage = usages_.at(current->record->id);
    if (usage->sandbox.status() == SandboxStatus::kRunning) {
      const SandboxHandle running = context->local().find(current->record->id);
      co_await end_server_processes(*context, running, !usage->run.empty());
    }
  }
  std::string donor_id;
  if (source) {
    co_await copy_server_data(*context, *source, *made);
    donor_id = donor != nullptr ? donor->record->id : label_in(source->record(), kDataFromLabel);
  }
  co_await make_lasting(*context, *made, std::move(donor_id));
  SandboxLease lease = hold(*made);
  if (current != nullptr && donor == nullptr) {
    co_await source->remove("its server was set up again, and has its data");
  }
  co_return lease;
}

Task<SandboxLease> LastingSandboxes::wake(SessionContext& context, SandboxInfo info) {
  SandboxLease lease = hold(co_await move_to_this_host(context, std::move(info)));
  std::optional<std::string> crash;
  const Failure failure = co_await failure_of(into(crash, lease->resume()));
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

SandboxLease LastingSandboxes::hold(SandboxHandle sandbox) {
  std::shared_ptr<Usage>& usage = usages_[sandbox.id()];
  if (!usage) {
    usage = std::make_shared<Usage>(Usage{sandbox});
  }
  usage->sandbox = sandbox;
  ++usage->leases;
  return make_lease(std::move(sandbox), [this, usage](const SandboxHandle& ended) {
    if (--usage->leases == 0) {
      usages_.erase(ended.id());
      background_.start(pause_if_unused(ended));
    }
  });
}

void LastingSandboxes::save_soon(const SandboxHandle& sandbox, std::shared_ptr<Client> client) {
  const auto found = usages_.find(sandbox.id());
  if (found != usages_.end() && !std::exchange(found->second->is_save_due, true)) {
    background_.start(save(found->second, std::move(client)));
  }
}

Task<> LastingSandboxes::save(std::shared_ptr<Usage> usage, std::shared_ptr<Client> client) {
  const Clock::duration rest = usage->next_save_at - Clock::now();
  co_await sleep_for(std::max<Clock::duration>(rest, kSaveDelay));
  usage->is_save_due = false;
  usage->next_save_at = Clock::now() + kSaveInterval;
  const SandboxHandle sandbox = usage->sandbox;
  if (usage->leases == 0 || sandbox.status() != SandboxStatus::kRunning) {
    co_return;
  }
  const Failure failure = co_await failure_of(sandbox.save());
  if (failure) {
    client->show_notice(fmt::format("the server's data could not be saved: {}", failure->what()));
  }
}

std::shared_ptr<Client> LastingSandboxes::syncer_of(const SandboxHandle& sandbox) const {
  const auto found = usages_.find(sandbox.id());
  auto syncer = found == usages_.end() ? nullptr : found->second->syncer.lock();
  return syncer && !syncer->outbox.is_closed() ? syncer : nullptr;
}

std::shared_ptr<Client> LastingSandboxes::appoint_syncer(const SandboxHandle& sandbox,
                                                         std::shared_ptr<Client> client) {
  if (auto syncer = syncer_of(sandbox)) {
    return syncer;
  }
  // By what it remembers of the copy, files that a crash took back would seem to have been deleted.
  client->post_file_job(kForget, sandbox.id());
  usages_.at(sandbox.id())->syncer = client;
  return client;
}

void LastingSandboxes::pause_unused() {
  RequestContext request{.caller = the_operator()};
  for (const SandboxHandle& sandbox : service_.local(request).sandboxes(kEveryTenant)) {
    if (is_lasting(sandbox.record()) && sandbox.status() == SandboxStatus::kRunning &&
        sandbox.info().idle_time >= kIdleBeforePause) {
      background_.start(pause_if_unused(sandbox));
    }
  }
}

Task<> LastingSandboxes::pause_if_unused(SandboxHandle sandbox) {
  const SandboxRecord& record = sandbox.record();
  const KeyedMutex::Lock lock =
      co_await mutexes_.lock(record.tenant + " " + label_in(record, kKeyLabel));
  if (!usages_.contains(record.id) && sandbox.status() == SandboxStatus::kRunning) {
    // If this fails, as for want of storage, the sandbox runs on and pause_unused() tries again.
    co_await sandbox.pause_unasked();
  }
}

}  // namespace mayfly::agent::hosting
