// The two audit records of running some code: one before it starts, and one for how it ended.
#pragma once

#include <map>
#include <string>

#include "agent/guest/call_io.h"
#include "agent/store/audit/audit_log.h"

namespace mayfly::agent {

struct AuditedCall {
  /// "run", "exec" or "cell".
  std::string_view kind;
  std::string_view code;
  const std::map<std::string, std::string>& env;
  const gateway::Secrets& secrets;
  /// Where it runs.
  const base::Json& details;
};

/// Runs `call`, and then gives its Outcome to `output`.
Task<> run_audited(AuditLog& audit, const Caller& caller, const AuditedCall& what,
                   Task<Outcome> call, const Output& output);

}  // namespace mayfly::agent
