#include "api/mcp/hub.h"

#include <algorithm>
#include <ranges>

#include "agent/fleet/fleet.h"
#include "agent/hosting/hosted_server.h"
#include "api/mcp/own_server.h"
#include "base/random.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

/// Of a session, which is in use for as long as a request or a stream is open.
constexpr std::chrono::minutes kIdleLimitWithVm{15};
constexpr std::chrono::minutes kIdleLimit{24 * 60};
constexpr std::chrono::minutes kIdleLimitOfRoom{60};
constexpr std::chrono::minutes kSweepInterval{1};
constexpr std::size_t kMaxUnforkable = 4096;

Task<> remove_sandbox(agent::SandboxRef sandbox, agent::Caller owner) {
  if (sandbox->status() != agent::SandboxStatus::kDeleted) {
    co_await sandbox->remove(owner, "its MCP client was done with it");
  }
}

/// By this, the other agents of a fleet know where a session or a link is.
std::string id_prefix(agent::Agent& agent) {
  return agent.services().fleet ? agent.services().fleet->id() + "-" : "";
}

}  // namespace

Hub::Hub(agent::Agent& agent)
    : agent_(agent),
      named_(read_named_specs(agent.config())),
      links_(agent.config().state_dir, id_prefix(agent)),
      pins_(agent.services()) {}

Task<> Hub::during(Task<> front_doors) { return removals_.during(serve(std::move(front_doors))); }

Task<> Hub::serve(Task<> front_doors) {
  {
    const base::ScopeExit let_go([this] {
      sessions_.clear();
      rooms_.clear();
    });
    background_.start(drop_idle_things());
    co_await background_.during(std::move(front_doors));
  }
  co_await removals_.until_empty();
}

const Spec& Hub::named(const std::string& name) const {
  const auto found = named_.find(name);
  if (found == named_.end()) {
    base::fail(base::ErrorKind::kNotFound, "the agent's config has no [servers.{}]",
               base::printable(name));
  }
  return found->second;
}

std::shared_ptr<Session> Hub::open(Spec spec, std::shared_ptr<Client> client) {
  const bool is_hosted = !spec.command.empty();
  auto context = std::make_shared<SessionContext>(*this, std::move(spec), client);
  return std::make_shared<Session>(std::move(client), is_hosted
                                                          ? make_hosted_server(std::move(context))
                                                          : make_own_server(std::move(context)));
}

std::string Hub::remember(std::shared_ptr<Session> session, std::string place, const Spec& spec,
                          std::string id) {
  const std::string& tenant = session->client().caller().tenant;
  const auto is_its = [&](const auto& kept) {
    return kept.thing->client().caller().tenant == tenant;
  };
  if (std::ranges::count_if(sessions_ | std::views::values, is_its) >= kMaxSessions &&
      !end_idlest(is_its)) {
    base::fail(base::ErrorKind::kOverLimit, "{} MCP sessions are in use already", kMaxSessions);
  }
  // Most clients leave without ending their session, and its VM must not keep the next one out.
  const bool has_vm = spec.isolation == Isolation::kSession;
  const agent::Services& services = agent_.services();
  const std::uint64_t needed = agent::memory_of(
      services, spec.template_tenant(session->client().caller()), spec.template_name);
  if (has_vm && services.runtime.admission().reserved() + 2 * needed >
                    services.runtime.admission().budget()) {
    end_idlest(
        [&](const auto& kept) { return is_its(kept) && kept.idle_limit == kIdleLimitWithVm; });
  }
  if (id.empty()) {
    id = id_prefix(agent_) + base::random_hex(16);
  }
  session->client().identify({place + " " + id});
  sessions_[id] = {.thing = std::move(session),
                   .idle_limit = has_vm ? kIdleLimitWithVm : kIdleLimit,
                   .place = std::move(place)};
  return id;
}

bool Hub::end_idlest(const std::function<bool(const Kept<Session>&)>& among) {
  auto idlest = sessions_.end();
  for (auto each = sessions_.begin(); each != sessions_.end(); ++each) {
    const Kept<Session>& kept = each->second;
    if (kept.thing.use_count() == 1 && among(kept) &&
        (idlest == sessions_.end() || kept.used_at < idlest->second.used_at)) {
      idlest = each;
    }
  }
  return idlest != sessions_.end() && sessions_.extract(idlest);
}

std::shared_ptr<Session> Hub::recall(const std::string& id, const std::string& place) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end() || found->second.place != place) {
    return nullptr;
  }
  found->second.used_at = agent::Clock::now();
  return found->second.thing;
}

void Hub::end(const std::string& id) {
  if (const auto ended = sessions_.extract(id)) {
    const std::shared_ptr<Session>& session = ended.mapped().thing;
    session->end();
    just_ended_[session->client().identity().secret] = {.idle_limit = kIdleLimitWithVm};
  }
}

std::shared_ptr<SharedTask<ServerProcess>> Hub::room(const std::string& key) {
  Kept<SharedTask<ServerProcess>>& kept = rooms_[key];
  kept = {kept.thing ? kept.thing : std::make_shared<SharedTask<ServerProcess>>(),
          kIdleLimitOfRoom};
  return kept.thing;
}

void Hub::note_unforkable(const std::string& key) {
  if (unforkable_.size() == kMaxUnforkable) {
    unforkable_.erase(unforkable_.begin());
  }
  unforkable_.insert(key);
}

void Hub::remove_later(agent::SandboxRef sandbox, agent::Caller owner) {
  removals_.start(remove_sandbox(std::move(sandbox), std::move(owner)));
}

Task<> Hub::drop_idle_things() {
  const auto sweep = [](auto& things) {
    const agent::Clock::time_point now = agent::Clock::now();
    for (auto& [key, kept] : things) {
      kept.used_at = kept.thing.use_count() > 1 ? now : kept.used_at;
    }
    std::erase_if(things, [&](const auto& entry) {
      return entry.second.used_at + entry.second.idle_limit < now;
    });
  };
  while (true) {
    co_await agent::sleep_for(kSweepInterval);
    sweep(sessions_);
    sweep(just_ended_);
    std::erase_if(holders_, [](const auto& entry) { return entry.second.expired(); });
    sweep(rooms_);
    lasting_.pause_unused();
    links_.drop_expired();
    std::erase_if(workshops_, [](const auto& entry) { return !entry.second.is_being_made(); });
  }
}

}  // namespace mayfly::api::mcp
