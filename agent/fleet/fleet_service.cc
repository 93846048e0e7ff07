#include "agent/fleet/fleet_service.h"

#include <charconv>

#include "agent/async/clock.h"
#include "agent/net/digest.h"
#include "agent/store/keys.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

constexpr std::chrono::minutes kVoucherLifetime{5};

std::string voucher_code(const std::string& key, const VouchedRequest& request,
                         std::string_view claim) {
  return to_hex(hmac(key, fmt::format("request\n{}\n{}\n{}\n{}", request.host_id, claim,
                                      request.method, request.target)));
}

}  // namespace

std::string make_voucher(const std::string& key, const VouchedRequest& request, bool is_operator) {
  const std::string claim = fmt::format("{}.{}", Clock::wall().time_since_epoch().count(),
                                        is_operator ? "operator" : "client");
  return fmt::format("{} {}", claim, voucher_code(key, request, claim));
}

bool check_voucher(const std::string& key, const VouchedRequest& request,
                   std::string_view voucher) {
  const std::string_view claim = voucher.substr(0, voucher.find(' '));
  const std::string_view code = voucher.substr(std::min(claim.size() + 1, voucher.size()));
  if (!is_same_key(code, voucher_code(key, request, claim))) {
    base::fail(base::ErrorKind::kUnauthorized, "the request does not come from this fleet");
  }
  std::int64_t milliseconds = 0;
  std::from_chars(claim.begin(), claim.end(), milliseconds);
  const base::WallTime sent{std::chrono::milliseconds(milliseconds)};
  if (std::chrono::abs(Clock::wall() - sent) > kVoucherLifetime) {
    base::fail(base::ErrorKind::kBusy, "the clocks of two hosts are over {} minutes apart",
               kVoucherLifetime.count());
  }
  return claim.ends_with("operator");
}

Task<> FleetService::authenticate(RequestContext& context, std::optional<std::string> key) {
  // A long request may authenticate again, after its voucher has expired.
  if (const std::string voucher = std::exchange(context.voucher, {}); !voucher.empty()) {
    context.is_placed = true;
    if (check_voucher(fleet_.config.key, {fleet_.hosts.id(), context.method, context.target},
                      voucher)) {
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
    host = host ? host
                : choose(fleet_.hosts.all(), needs_of(context.caller, wanted), fleet_.hosts.id());
    if (!host) {
      base::fail(base::ErrorKind::kBusy, "every host of the fleet is draining. Try again");
    }
    send_to(context, host);
  }
  co_return co_await SandboxService::create(context, std::move(wanted));
}

Task<SandboxHandle> FleetService::open(RequestContext& context, std::string id, Intent intent) {
  std::optional<SandboxInfo> remote = co_await find_remote_for(context, id);
  const bool resumes = intent == Intent::kResume;
  const bool is_paused =
      (remote ? remote->status : host_.sandboxes.find(context.caller, id)->status()) ==
      SandboxStatus::kPaused;
  if (resumes && is_paused && !context.wanted_host.empty()) {
    send_to(context, wanted_host(context));
    co_await fleet_.roaming.take_over(id);
  } else if (resumes && !is_paused && remote && remote->record->last_save && !host_of(id)) {
    co_await rescue(context, *remote);
  } else if (remote) {
    co_await follow(context, *remote);
  }
  // Its host has gone, or another host was quicker to take it.
  remote = fleet_.remote.find(id);
  if (remote) {
    host_.act_for(context, remote->record->tenant, {{"sandbox", id}});
    require_alive(*remote->record, remote->status, remote->error);
    base::fail(base::ErrorKind::kBusy, "the sandbox {} is changing hosts. Try again", id);
  }
  co_return co_await SandboxService::open(context, std::move(id), intent);
}

Task<SandboxInfo> FleetService::describe(RequestContext& context, std::string id) {
  std::optional<SandboxInfo> remote = co_await locate_record(context, id);
  if (remote) {
    co_return *std::move(remote);
  }
  co_return co_await SandboxService::describe(context, std::move(id));
}

Task<> FleetService::remove(RequestContext& context, std::string id, std::string reason) {
  const std::optional<SandboxInfo> remote = co_await locate_record(context, id);
  Task<> removal = remote ? fleet_.remote.remove(context.caller, id, reason)
                          : SandboxService::remove(context, id, reason);
  co_await std::move(removal);
}

void FleetService::add_remote(const SandboxFilter& wanted, SandboxInfos& found) const {
  fleet_.remote.list(wanted, found);
}

Task<> FleetService::take_over(const RequestContext& context, std::string id) {
  const std::optional<SandboxInfo> remote = co_await find_remote_for(context, id);
  if (remote) {
    co_await fleet_.roaming.take_over(id);
  }
}

std::vector<std::string> FleetService::other_hosts() const {
  std::vector<std::string> names;
  for (const Member& host : fleet_.hosts.all()) {
    if (host.id != fleet_.hosts.id()) {
      names.push_back(host.name);
    }
  }
  return names;
}

void FleetService::locate_wanted_host(const RequestContext& context) {
  if (!context.is_placed) {
    send_to(context, wanted_host(context));
  }
}

void FleetService::locate_id(const RequestContext& context, const std::string& id) {
  send_to(context, fleet_.hosts.find(id.substr(0, id.find('-'))));
}

void FleetService::locate_name(const RequestContext& context, const std::string& name) {
  if (!context.is_placed && fleet_.registry.is_connected()) {
    send_to(context, home_of(fleet_.hosts.all(), name));
  }
}

Task<> FleetService::locate_preview(const RequestContext& context, std::string sandbox_id) {
  const std::optional<SandboxInfo> remote = co_await find_remote(std::move(sandbox_id));
  if (remote && !remote->record->config.hidden) {
    co_await follow(context, *remote);
  }
}

void FleetService::send_to(const RequestContext& context, const std::optional<Member>& host) {
  if (!host || host->id == fleet_.hosts.id()) {
    return;
  }
  ServedElsewhere elsewhere;
  elsewhere.host_name = host->name;
  elsewhere.dial = [&fleet = fleet_, peer = *host] { return fleet.client.dial(peer.url); };
  elsewhere.voucher = make_voucher(fleet_.config.key, {host->id, context.method, context.target},
                                   context.caller.is_operator);
  throw ServedElsewhere(std::move(elsewhere));
}

Member FleetService::host_named(const std::string& name) const {
  const std::optional<Member> host = fleet_.hosts.find(name);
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
    return fleet_.records.needs_of(Snapshot::kKind, *wanted.from_snapshot);
  }
  if (built_in.has(name)) {
    return {.memory_bytes = wanted.memory_bytes.value_or(built_in.find(name).memory_bytes)};
  }
  return fleet_.records.needs_of(TenantTemplates::kKind,
                                 TenantTemplates::record_id(caller.tenant, name));
}

std::optional<Member> FleetService::host_of(const std::string& sandbox_id) const {
  return fleet_.hosts.find(fleet_.ownership.owner_of(sandbox_id));
}

/// Returns nothing unless another host has it. One that is known to be here needs no word from
/// etcd, since it has to be claimed there before it can resume.
Task<std::optional<SandboxInfo>> FleetService::find_remote(std::string id) {
  if (!host_.sandboxes.is_here(id) || fleet_.remote.find(id)) {
    co_await catch_up();
  }
  co_return fleet_.remote.find(id);
}

/// Also throws if the caller may not use it.
Task<std::optional<SandboxInfo>> FleetService::find_remote_for(const RequestContext& context,
                                                               std::string id) {
  require(context.caller, Scope::kSandboxes);
  std::optional<SandboxInfo> remote = co_await find_remote(id);
  if (remote && !remote->record->is_visible_to(context.caller)) {
    fail_no_sandbox(id);
  }
  co_return remote;
}

/// For operations that need only the fleet's record. Returns that if this host is to serve them for
/// another's sandbox.
Task<std::optional<SandboxInfo>> FleetService::locate_record(RequestContext& context,
                                                             std::string id) {
  std::optional<SandboxInfo> remote = co_await find_remote_for(context, id);
  if (remote) {
    send_to(context, context.is_placed ? std::nullopt : host_of(id));
    host_.act_for(context, remote->record->tenant, {{"sandbox", id}});
  }
  co_return remote;
}

/// Leads to the sandbox's host. If that has gone, a paused sandbox finds another.
Task<> FleetService::follow(const RequestContext& context, const SandboxInfo& remote) {
  const std::string& id = remote.record->id;
  std::optional<Member> host = host_of(id);
  if (!host && remote.status == SandboxStatus::kPaused) {
    if (!context.is_placed) {
      host = choose(fleet_.hosts.all(), fleet_.records.needs_of(SandboxRecord::kKind, id),
                    fleet_.hosts.id());
    }
    if (!host || host->id == fleet_.hosts.id()) {
      co_await fleet_.roaming.take_over(id);
      host = host_of(id);
    }
  }
  send_to(context, host);
}

/// Only the client can know that a silent host is dead, and it says so by naming another.
Task<> FleetService::rescue(const RequestContext& context, const SandboxInfo& remote) {
  const std::string& id = remote.record->id;
  if (context.wanted_host.empty()) {
    base::fail(
        base::ErrorKind::kConflict,
        "the host of {}, {}, has stopped answering, but may only be cut off and still be "
        "running it. If that host is dead, go back to the last save, of {}, by naming another: "
        "`mayfly resume --host NAME`, or the header Mayfly-Host",
        id, remote.host_name, base::time_text(remote.record->last_save->at));
  }
  send_to(context, wanted_host(context));
  const base::Value& record = fleet_.registry.all(SandboxRecord::kKind).at(id).json;
  const ServerUrl url = ServerUrl::parse(record["host_url"].string(), "a host's URL");
  bool takes_connections = true;
  try {
    co_await fleet_.client.dial(url);
  } catch (const base::Error&) {
    takes_connections = false;
  }
  if (takes_connections) {
    base::fail(base::ErrorKind::kConflict,
               "the host of {} is cut off from etcd but still takes connections, so the sandbox "
               "may be running there",
               id);
  }
  co_await fleet_.roaming.take_over(id, true);
  send_to(context, host_of(id));
}

}  // namespace mayfly::agent::fleet
