// All that one host holds. Only the service, the fleet and the daemon see it.
#pragma once

#include "agent/sandbox/previews.h"
#include "agent/sandbox/request_context.h"
#include "agent/sandbox/sandboxes.h"
#include "agent/sandbox/services.h"
#include "agent/sandbox/snapshots.h"
#include "agent/store/keys.h"

namespace mayfly::agent {

struct HostState {
  Services& services;
  Keys& keys;
  Snapshots& snapshots;
  Sandboxes& sandboxes;
  Previews& previews;

  /// If the tenant is not the caller's, only the operator may go on. That goes into the audit log,
  /// and from here on the request is that tenant's.
  void act_for(RequestContext& context, const std::string& tenant, base::Json details) const;
  /// The same for a template. It has no id, so the operator names its tenant.
  void act_for_template(RequestContext& context, const std::string& name,
                        const std::optional<std::string>& typed) const;
  /// The tenant that a list was asked for, after the same check and record.
  std::optional<std::string> listed_tenant(RequestContext& context,
                                           const std::optional<std::string>& typed) const;
};

}  // namespace mayfly::agent
