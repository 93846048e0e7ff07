#include "api/server/routing.h"

#include "agent/fleet/roaming.h"
#include "api/server/forward.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using agent::fleet::Fleet;
using agent::fleet::Member;
using Body = std::optional<std::string>;

Fleet& fleet_of(Request& request) { return *request.agent.services().fleet; }

/// Nothing, or this host, means that the request stays here.
Task<bool> send_to(Request& request, std::optional<Member> host, Body body = std::nullopt) {
  if (!host || host->id == fleet_of(request).id()) {
    co_return false;
  }
  co_await forward(request, *std::move(host), std::move(body));
  co_return true;
}

Member host_named(Request& request, const std::string& name) {
  const std::optional<Member> host = fleet_of(request).member(name);
  if (!host) {
    base::fail(base::ErrorKind::kNotFound, "there is no host \"{}\" in the fleet. See mayfly hosts",
               base::printable(name));
  }
  return *host;
}

std::optional<Member> host_asked_for(Request& request) {
  const std::string name = base::fold(request.exchange.head().field("mayfly-host"));
  return name.empty() ? std::nullopt : std::optional(host_named(request, name));
}

/// A sandbox that is known to be here needs no word from etcd: to resume, it has to be claimed.
Task<agent::SandboxRef> stand_in_for(Request& request, const std::string& id) {
  const agent::Sandboxes& sandboxes = request.agent.sandboxes();
  if (!sandboxes.is_here(id) || sandboxes.elsewhere().contains(id)) {
    co_await fleet_of(request).registry().catch_up();
  }
  co_return sandboxes.elsewhere().contains(id) ? sandboxes.elsewhere().at(id) : nullptr;
}

/// To its host. If that has gone, a paused sandbox finds another.
Task<bool> follow_sandbox(Request& request, agent::SandboxRef stand_in, Body body) {
  Fleet& fleet = fleet_of(request);
  const std::string id = stand_in->record().id;
  std::optional<Member> host = fleet.member(stand_in->host().id);
  if (!host && stand_in->status() == agent::SandboxStatus::kPaused) {
    if (!request.is_forwarded) {
      host = choose(fleet.members(), fleet.needs_of(agent::SandboxRecord::kKind, id), fleet.id());
    }
    if (!host || host->id == fleet.id()) {
      co_await request.agent.roaming()->take_over(id);
      host = fleet.member(fleet.owner_of(id));
    }
  }
  co_return co_await send_to(request, std::move(host), std::move(body));
}

/// Only the client can know that a silent host is dead, and it says so by naming another.
Task<bool> route_rescue(Request& request, agent::SandboxRef stand_in) {
  Fleet& fleet = fleet_of(request);
  const std::string id = stand_in->record().id;
  std::optional<Member> host = host_asked_for(request);
  if (!host) {
    base::fail(
        base::ErrorKind::kConflict,
        "the host of {}, {}, has stopped answering, but may only be cut off and still be "
        "running it. If that host is dead, go back to the last save, of {}, by naming another: "
        "`mayfly resume --host NAME`, or the header Mayfly-Host",
        id, stand_in->host().name, base::time_text(stand_in->record().last_save->at));
  }
  if (host->id == fleet.id()) {
    co_await request.agent.roaming()->rescue(id);
    host = fleet.member(fleet.owner_of(id));
  }
  co_return co_await send_to(request, std::move(host));
}

Task<bool> route_by_sandbox(Request& request, std::string_view route) {
  const std::string id = request.ids.at(0);
  agent::SandboxRef stand_in = co_await stand_in_for(request, id);
  const bool is_paused =
      request.agent.sandboxes().find(request.caller, id)->status() == agent::SandboxStatus::kPaused;
  const bool resumes = route.ends_with("/resume") || route.ends_with("/wake");
  if (is_paused && resumes) {
    if (const std::optional<Member> wanted = host_asked_for(request)) {
      if (wanted->id != fleet_of(request).id()) {
        co_return co_await send_to(request, wanted);
      }
      co_await request.agent.roaming()->take_over(id);
      co_return false;
    }
  }
  if (!is_paused && resumes && stand_in && stand_in->record().last_save &&
      !fleet_of(request).member(stand_in->host().id)) {
    co_return co_await route_rescue(request, std::move(stand_in));
  }
  // Describing or deleting the sandbox of a host that has gone takes only its record.
  if (!stand_in || (route.ends_with("{id}") && !fleet_of(request).member(stand_in->host().id))) {
    co_return false;
  }
  co_return co_await follow_sandbox(request, std::move(stand_in), std::nullopt);
}

/// The ids of sessions and links start with their host's.
std::optional<Member> host_of_mcp(Request& request, std::string_view route) {
  Fleet& fleet = fleet_of(request);
  const std::string id = route.starts_with("/mcp-files")
                             ? request.ids.at(0)
                             : base::fold(request.exchange.head().field("mcp-session-id"));
  if (!id.empty()) {
    return fleet.member(id.substr(0, id.find('-')));
  }
  // Clients may share a named server's VM, and its pinned tools are on one host.
  return request.ids.empty() || request.is_forwarded || !fleet.registry().is_connected()
             ? std::nullopt
             : home_of(fleet.members(), request.ids.at(0));
}

bool is_about_the_fleet(std::string_view route) {
  return std::ranges::any_of(std::array{"/v1/sandboxes", "/v1/snapshots", "/v1/templates",
                                        "/v1/builds", "/v1/keys", "/v1/hosts", "/v1/layers"},
                             [&](const char* start) { return route.starts_with(start); });
}

}  // namespace

Task<> receive_in_fleet(Request& request, bool needs_key) {
  const Head& head = request.exchange.head();
  if (const std::string_view voucher = head.field(agent::kPeerField); !voucher.empty()) {
    request.is_forwarded = true;
    if (fleet_of(request).check_voucher(voucher, head.method, head.target)) {
      request.caller = agent::the_operator();
    }
  }
  if (needs_key && !request.key().empty() && !request.agent.keys().knows(request.key())) {
    co_await fleet_of(request).registry().catch_up();
  }
}

Task<bool> route_in_fleet(Request& request, std::string_view route) {
  if (route.starts_with("/v1/sandboxes/{id}")) {
    co_return co_await route_by_sandbox(request, route);
  }
  if (is_about_the_fleet(route)) {
    co_await fleet_of(request).registry().catch_up();
  }
  std::optional<Member> host;
  if (route.starts_with("/mcp")) {
    host = host_of_mcp(request, route);
  } else if (route.starts_with("/v1/hosts/{name}")) {
    host = host_named(request, request.ids.at(0));
  } else {
    host = host_asked_for(request);
  }
  co_return co_await send_to(request, std::move(host));
}

Task<bool> route_preview(Request& request, std::string sandbox_id) {
  agent::SandboxRef stand_in = co_await stand_in_for(request, sandbox_id);
  if (!stand_in || stand_in->record().config.hidden) {
    co_return false;
  }
  co_return co_await follow_sandbox(request, std::move(stand_in), std::nullopt);
}

Task<bool> route_to_sandbox(Request& request, std::string id, std::string body) {
  agent::SandboxRef sandbox = request.agent.sandboxes().find(request.caller, id);
  if (!sandbox->is_elsewhere()) {
    co_return false;
  }
  co_return co_await follow_sandbox(request, std::move(sandbox), std::move(body));
}

Task<bool> place_sandbox(Request& request, const agent::NewSandbox& wanted, std::string body) {
  agent::Services& services = request.agent.services();
  if (!services.fleet || request.is_forwarded || host_asked_for(request)) {
    co_return false;
  }
  Fleet& fleet = *services.fleet;
  agent::fleet::Needs needs;
  if (wanted.from_snapshot) {
    needs = fleet.needs_of(agent::Snapshot::kKind, *wanted.from_snapshot);
  } else if (services.templates.has(wanted.template_name)) {
    needs.memory_bytes =
        wanted.memory_bytes.value_or(services.templates.find(wanted.template_name).memory_bytes);
  } else {
    needs = fleet.needs_of(
        agent::TenantTemplates::kKind,
        agent::TenantTemplates::record_id(request.caller.tenant, wanted.template_name));
  }
  std::optional<Member> host = choose(fleet.members(), needs, fleet.id());
  if (!host) {
    base::fail(base::ErrorKind::kBusy, "every host of the fleet is draining. Try again");
  }
  co_return co_await send_to(request, std::move(host), std::move(body));
}

}  // namespace mayfly::api::http
