#include "agent/sandbox/audited_call.h"

#include <nlohmann/json.hpp>

#include "agent/async/worker.h"
#include "base/random.h"

namespace mayfly::agent {

Task<> run_audited(AuditLog& audit, const Caller& caller, const AuditedCall& what,
                   Task<Outcome> call, const Output& output) {
  base::Json end = what.details;
  end["call"] = "call-" + base::random_hex(16);
  base::Json start = end;
  auto hidden = what.env;
  for (const gateway::Secret& secret : what.secrets) {
    hidden[secret.name] = secret.value;
  }
  std::size_t bytes = what.code.size();
  for (const auto& [name, value] : hidden) {
    bytes += value.size();
  }
  std::function<void()> describe = [&] { start["code"] = describe_code(what.code, hidden); };
  co_await run_off_loop(caller.tenant, bytes, std::move(describe));
  start["env"] = base::Json::array();
  for (const auto& [name, value] : what.env) {
    start["env"].push_back(name);
  }
  audit.record(caller, fmt::format("{}.start", what.kind), start);

  Outcome outcome;
  try {
    outcome = co_await std::move(call);
  } catch (const std::exception& error) {
    // Only the code: a message may quote the guest, which knows the secrets.
    const auto* ours = dynamic_cast<const base::Error*>(&error);
    end["error"] = ours != nullptr ? base::name_of(ours->kind()) : "cancelled";
    audit.record(caller, fmt::format("{}.end", what.kind), end);
    throw;
  }
  end["exit_code"] = outcome.exit_code;
  end["timed_out"] = outcome.timed_out;
  audit.record(caller, fmt::format("{}.end", what.kind), end);
  Event last = std::move(outcome);
  co_await output(std::move(last));
}

}  // namespace mayfly::agent
