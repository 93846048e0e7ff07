// All that one host holds. Only the service, the fleet and the daemon see it.
#pragma once

#include <nlohmann/json.hpp>

#include "agent/sandbox/previews.h"
#include "agent/sandbox/request_context.h"
#include "agent/sandbox/sandboxes.h"
#include "agent/sandbox/services.h"
#include "agent/sandbox/snapshots.h"
#include "agent/store/keys.h"
#include "base/text.h"

namespace mayfly::agent {

struct HostState {
  HostState(Services& shared, std::string admin_key)
      : services(shared),
        keys(shared.store, std::bind_front(&Services::commit_shared, &shared),
             std::move(admin_key)) {}

  Services& services;
  Keys keys;
  Snapshots snapshots{services};
  Sandboxes sandboxes{services, snapshots};
  Previews previews{services, sandboxes};
  /// The tenant that polled_tenant() last recorded, and until when that record stands for more.
  std::optional<std::string> polled;
  Clock::time_point polled_until;

  /// If the tenant is not the caller's, only the operator may go on. That goes into the audit log,
  /// and from here on the request is that tenant's.
  void act_for(RequestContext& context, const std::string& tenant, base::Json details) const {
    if (tenant == context.caller.tenant) {
      return;
    }
    require_operator(context.caller, "act for another tenant");
    details["method"] = context.method;
    details["path"] = context.target.substr(0, context.target.find('?'));
    details["target_tenant"] = tenant;
    if (tenant != kEveryTenant) {
      context.caller.tenant = tenant;
    }
    services.audit.record(context.caller, "operator.access", details);
  }

  /// The same for a template. It has no id, so the operator names its tenant.
  void act_for_template(RequestContext& context, const std::string& name,
                        const std::optional<std::string>& typed) const {
    if (typed) {
      act_for(context, tenant_named(*typed), {{"template", name}});
    }
  }

  /// The tenant that a list was asked for, after the same check and record.
  std::optional<std::string> listed_tenant(RequestContext& context,
                                           const std::optional<std::string>& typed) const {
    if (!typed) {
      return std::nullopt;
    }
    std::string tenant = base::trim(*typed) == kEveryTenant ? kEveryTenant : tenant_named(*typed);
    act_for(context, tenant, base::Json::object());
    return tenant;
  }

  /// The same for a list that clients ask for every few seconds. So that it cannot flood the audit
  /// log, the operator's requests for the same tenant are recorded once a minute.
  std::optional<std::string> polled_tenant(RequestContext& context,
                                           const std::optional<std::string>& typed) {
    if (!typed || !context.caller.is_operator) {
      return listed_tenant(context, typed);
    }
    if (typed != polled || Clock::now() >= polled_until) {
      polled = listed_tenant(context, typed);
      polled_until = Clock::now() + std::chrono::minutes(1);
    }
    return polled;
  }
};

}  // namespace mayfly::agent
