#include "agent/sandbox/service.h"

#include "agent/async/time_slice.h"
#include "agent/sandbox/host_state.h"

namespace mayfly::agent {

const Config& SandboxService::config() const { return host_.services.config; }

Task<> SandboxService::authenticate(RequestContext& context, std::optional<std::string> key) {
  if (key) {
    // A peer may have vouched for the operator already.
    if (!context.caller.is_operator) {
      context.caller = host_.keys.authenticate(*key);
    }
    host_.services.quotas.admit_request(context.caller.tenant);
  }
  co_return;
}

std::optional<Caller> SandboxService::owner_of_key(std::string_view word) const {
  return host_.keys.knows(word) ? std::optional(host_.keys.authenticate(word)) : std::nullopt;
}

Quotas::Share SandboxService::reserve_memory(const Caller& caller, std::size_t bytes) {
  return host_.services.quotas.take_request_bytes(caller.tenant, bytes);
}

FairShare::Unit SandboxService::reserve_connection(const Caller& caller) {
  return host_.services.quotas.take_connection(
      caller.tenant, caller.is_operator ? Quotas::Check::kNo : Quotas::Check::kYes);
}

void SandboxService::record_audit(const Caller& caller, std::string_view action,
                                  const base::Json& details) {
  host_.services.audit.record(caller, action, details);
}

Task<SandboxHandle> SandboxService::create(RequestContext& context, NewSandbox wanted) {
  const LocalHandle here = local(context);
  co_return co_await here.create(std::move(wanted));
}

Task<SandboxHandle> SandboxService::open(RequestContext& context, std::string id, Intent) {
  co_return local(context).find(id);
}

Task<SandboxInfo> SandboxService::describe(RequestContext& context, std::string id) {
  const SandboxHandle sandbox = co_await SandboxService::open(context, id, Intent::kUse);
  co_return sandbox.info();
}

Task<> SandboxService::remove(RequestContext& context, std::string id, std::string reason) {
  const SandboxHandle sandbox = co_await SandboxService::open(context, id, Intent::kUse);
  co_await sandbox.remove(std::move(reason));
}

Task<SandboxMetrics> SandboxService::metrics(RequestContext& context, std::string id) {
  // A fleet describes another host's sandbox only if that host has gone.
  const SandboxInfo info = co_await describe(context, id);
  co_return info.is_elsewhere ? metrics_in(*info.record)
                              : measure_sandbox(*host_.sandboxes.find(context.caller, id));
}

Task<std::vector<SandboxInfo>> SandboxService::list(RequestContext& context,
                                                    std::optional<std::string> tenant) {
  co_await shared<Handle>(context, Scope::kSandboxes);
  tenant = host_.listed_tenant(context, tenant);
  const SandboxFilter wanted = [&](const SandboxRecord& record) {
    return record.is_listed_for(context.caller, tenant);
  };
  SandboxInfos by_id;
  const auto add = [&](const SandboxRef& sandbox) {
    if (wanted(sandbox->record())) {
      by_id.emplace_hint(by_id.end(), sandbox->record().id, info_of(host_.services, sandbox));
    }
  };
  co_await host_.sandboxes.for_each(add);
  add_remote(wanted, by_id);

  std::vector<SandboxInfo> found;
  found.reserve(by_id.size());
  for (TimeSlice slice; !by_id.empty(); by_id.erase(by_id.begin())) {
    found.push_back(std::move(by_id.begin()->second));
    co_await slice.pause_if_due();
  }
  std::ranges::sort(found, {}, [](const SandboxInfo& each) {
    return std::tie(each.record->created_at, each.record->id);
  });
  co_return found;
}

Task<Promotion> SandboxService::remove_siblings(const SandboxHandle& winner,
                                                RequestContext context) {
  context.is_placed = true;
  const std::string tree = winner.tree_id();
  const std::vector<SandboxInfo> all = co_await list(context, std::nullopt);
  Promotion promotion;
  for (const SandboxInfo& sibling : all) {
    const std::string id = sibling.record->id;
    const auto label = sibling.record->metadata.find(kTreeLabel);
    if (id == winner.id() || label == sibling.record->metadata.end() || label->second != tree) {
      continue;
    }
    try {
      co_await remove(context, id, "a sibling was promoted");
      promotion.deleted.push_back(id);
    } catch (const base::Error& error) {
      promotion.failures[id] = error.what();
    }
  }
  co_return promotion;
}

CallsHandle SandboxService::calls(RequestContext& context) {
  require(context.caller, Scope::kRun);
  locate_wanted_host(context);
  return {host_, context};
}

UsageHandle SandboxService::usage(RequestContext& context) {
  require(context.caller, Scope::kSandboxes);
  locate_wanted_host(context);
  return {host_, context};
}

AuditHandle SandboxService::audit(RequestContext& context) {
  require(context.caller, Scope::kAdmin);
  locate_wanted_host(context);
  return {host_, context};
}

HostHandle SandboxService::host(RequestContext& context) {
  require_operator(context.caller, "use this route");
  locate_wanted_host(context);
  return {host_, context};
}

Task<std::unique_ptr<FleetHandle>> SandboxService::fleet(RequestContext& context,
                                                         std::optional<std::string>) {
  require_operator(context.caller, "use this route");
  base::fail(base::ErrorKind::kConflict, "this agent is in no fleet. Set etcd and s3 to make one");
}

gateway::Decision SandboxService::check_egress(const RequestContext& context,
                                               const std::optional<gateway::Policy>& policy,
                                               const Destination& destination) {
  locate_wanted_host(context);
  return decide(policy.value_or(config().default_policy), config().gateway.host_rules, destination);
}

Task<> SandboxService::visit_preview(PreviewName name, const Visit& visit) {
  return host_.previews.visit(std::move(name), visit);
}

}  // namespace mayfly::agent
