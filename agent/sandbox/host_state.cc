#include "agent/sandbox/host_state.h"

#include "base/text.h"

namespace mayfly::agent {

void HostState::act_for(RequestContext& context, const std::string& tenant,
                        base::Json details) const {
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

void HostState::act_for_template(RequestContext& context, const std::string& name,
                                 const std::optional<std::string>& typed) const {
  if (typed) {
    act_for(context, tenant_named(*typed), {{"template", name}});
  }
}

std::optional<std::string> HostState::listed_tenant(RequestContext& context,
                                                    const std::optional<std::string>& typed) const {
  if (!typed) {
    return std::nullopt;
  }
  const std::string tenant =
      base::trim(*typed) == kEveryTenant ? kEveryTenant : tenant_named(*typed);
  act_for(context, tenant, base::Json::object());
  return tenant;
}

}  // namespace mayfly::agent
