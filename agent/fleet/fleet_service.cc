#include "agent/fleet/fleet_service.h"

#include "agent/fleet/fleet_admin.h"
#include "agent/sandbox/host_state.h"
#include "base/text.h"

namespace mayfly::agent::fleet {

Task<> FleetService::authenticate(RequestContext& context, std::optional<std::string> key) {
  // A long request may authenticate again, after its voucher has expired.
  if (const std::string voucher = std::exchange(context.voucher, {}); !voucher.empty()) {
    context.is_placed = true;
    if (fleet_.check_voucher(voucher, context.method, context.target)) {
      context.caller = the_operator();
    }
  }
  // Another host may have made the key a moment ago.
  if (key && !key->empty() && !owner_of_key(*key)) {
    co_await catch_up();
  }
  co_await SandboxService::authenticate(context, std::move(key));
}

Task<SandboxHandle> FleetService::create(RequestContext& context, NewSandbox wanted) {
  require(context.caller, Scope::kSandboxes);
  co_await catch_up();
  if (!context.is_placed) {
    std::optional<Member> host = wanted_host(context);
    host = host ? host : choose(fleet_.members(), needs_of(context.caller, wanted), fleet_.id());
    if (!host) {
      base::fail(base::ErrorKind::kBusy, "every host of the fleet is draining. Try again");
    }
    send_to(context, host);
  }
  co_return co_await SandboxService::create(context, std::move(wanted));
}

Task<SandboxHandle> FleetService::open(RequestContext& context, std::string id, Intent intent) {
  const SandboxRef remote = co_await find_remote_for(context, id);
  const bool resumes = intent == Intent::kResume;
  const bool is_paused =
      host_.sandboxes.find(context.caller, id)->status() == SandboxStatus::kPaused;
  if (resumes && is_paused && !context.wanted_host.empty()) {
    send_to(context, wanted_host(context));
    co_await roaming_.take_over(id);
  } else if (resumes && !is_paused && remote && remote->record().last_save &&
             !fleet_.member(remote->host().id)) {
    co_await rescue(context, remote);
  } else if (remote) {
    co_await follow(context, remote);
  }
  co_return co_await SandboxService::open(context, std::move(id), intent);
}

Task<SandboxInfo> FleetService::describe(RequestContext& context, std::string id) {
  co_await locate_record(context, id);
  co_return co_await SandboxService::describe(context, std::move(id));
}

Task<> FleetService::remove(RequestContext& context, std::string id, std::string reason) {
  co_await locate_record(context, id);
  co_await SandboxService::remove(context, std::move(id), std::move(reason));
}

Task<std::unique_ptr<FleetHandle>> FleetService::fleet(RequestContext& context,
                                                       std::optional<std::string> host_name) {
  require_operator(context.caller, "use this route");
  co_await catch_up();
  send_to(context, host_name ? host_named(*host_name) : wanted_host(context));
  co_return std::make_unique<FleetAdmin>(host_, fleet_, roaming_, context.caller);
}

Task<> FleetService::take_over(const RequestContext& context, std::string id) {
  co_await find_remote_for(context, id);
  co_await roaming_.take_over(id);
}

void FleetService::locate_wanted_host(const RequestContext& context) {
  if (!context.is_placed) {
    send_to(context, wanted_host(context));
  }
}

void FleetService::locate_id(const RequestContext& context, const std::string& id) {
  send_to(context, fleet_.member(id.substr(0, id.find('-'))));
}

void FleetService::locate_name(const RequestContext& context, const std::string& name) {
  if (!context.is_placed && fleet_.registry().is_connected()) {
    send_to(context, home_of(fleet_.members(), name));
  }
}

Task<> FleetService::locate_preview(const RequestContext& context, std::string sandbox_id) {
  const SandboxRef remote = co_await find_remote(std::move(sandbox_id));
  if (remote && !remote->record().config.hidden) {
    co_await follow(context, remote);
  }
}

void FleetService::send_to(const RequestContext& context, const std::optional<Member>& host) {
  if (!host || host->id == fleet_.id()) {
    return;
  }
  ServedElsewhere elsewhere;
  elsewhere.host_name = host->name;
  elsewhere.dial = [&fleet = fleet_, peer = *host] { return fleet.dial(peer); };
  elsewhere.voucher =
      fleet_.vouch(*host, context.method, context.target, context.caller.is_operator);
  throw ServedElsewhere(std::move(elsewhere));
}

Member FleetService::host_named(const std::string& name) const {
  const std::optional<Member> host = fleet_.member(name);
  if (!host) {
    base::fail(base::ErrorKind::kNotFound, "there is no host \"{}\" in the fleet. See mayfly hosts",
               base::printable(name));
  }
  return *host;
}

std::optional<Member> FleetService::wanted_host(const RequestContext& context) const {
  const std::string& name = context.wanted_host;
  return name.empty() ? std::nullopt : std::optional(host_named(name));
}

Needs FleetService::needs_of(const Caller& caller, const NewSandbox& wanted) const {
  const Templates& built_in = host_.services.templates;
  const std::string& name = wanted.template_name;
  if (wanted.from_snapshot) {
    return fleet_.needs_of(Snapshot::kKind, *wanted.from_snapshot);
  }
  if (built_in.has(name)) {
    return {.memory_bytes = wanted.memory_bytes.value_or(built_in.find(name).memory_bytes)};
  }
  return fleet_.needs_of(TenantTemplates::kKind, TenantTemplates::record_id(caller.tenant, name));
}

/// Null unless another host has it. One that is known to be here needs no word from etcd, since it
/// has to be claimed there before it can resume.
Task<SandboxRef> FleetService::find_remote(std::string id) {
  const Sandboxes& sandboxes = host_.sandboxes;
  if (!sandboxes.is_here(id) || sandboxes.elsewhere().contains(id)) {
    co_await catch_up();
  }
  co_return sandboxes.elsewhere().contains(id) ? sandboxes.elsewhere().at(id) : nullptr;
}

/// Also throws unless the caller may use it.
Task<SandboxRef> FleetService::find_remote_for(const RequestContext& context, std::string id) {
  require(context.caller, Scope::kSandboxes);
  SandboxRef remote = co_await find_remote(id);
  host_.sandboxes.find(context.caller, id);
  co_return remote;
}

/// For operations that the fleet's record is enough for, should the sandbox's host be gone.
Task<> FleetService::locate_record(const RequestContext& context, std::string id) {
  const SandboxRef remote = co_await find_remote_for(context, std::move(id));
  if (remote && !context.is_placed) {
    send_to(context, fleet_.member(remote->host().id));
  }
}

/// Leads to the sandbox's host. If that has gone, a paused sandbox finds another.
Task<> FleetService::follow(const RequestContext& context, SandboxRef remote) {
  const std::string id = remote->record().id;
  std::optional<Member> host = fleet_.member(remote->host().id);
  if (!host && remote->status() == SandboxStatus::kPaused) {
    if (!context.is_placed) {
      host = choose(fleet_.members(), fleet_.needs_of(SandboxRecord::kKind, id), fleet_.id());
    }
    if (!host || host->id == fleet_.id()) {
      co_await roaming_.take_over(id);
      host = fleet_.member(fleet_.owner_of(id));
    }
  }
  send_to(context, host);
}

/// Only the client can know that a silent host is dead, and it says so by naming another.
Task<> FleetService::rescue(const RequestContext& context, SandboxRef remote) {
  const std::string id = remote->record().id;
  if (context.wanted_host.empty()) {
    base::fail(
        base::ErrorKind::kConflict,
        "the host of {}, {}, has stopped answering, but may only be cut off and still be "
        "running it. If that host is dead, go back to the last save, of {}, by naming another: "
        "`mayfly resume --host NAME`, or the header Mayfly-Host",
        id, remote->host().name, base::time_text(remote->record().last_save->at));
  }
  send_to(context, wanted_host(context));
  co_await roaming_.rescue(id);
  send_to(context, fleet_.member(fleet_.owner_of(id)));
}

}  // namespace mayfly::agent::fleet
