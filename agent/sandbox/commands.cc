#include "agent/sandbox/commands.h"

#include <nlohmann/json.hpp>

#include "agent/guest/guest_call.h"
#include "agent/guest/guest_request.h"
#include "agent/sandbox/audited_call.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

namespace guest = protocol::guest;

Task<> cancel(std::shared_ptr<Vm> vm, std::string id) {
  guest::Message request = guest::Cancel{std::move(id)};
  try {
    co_await ask_guest(*vm, std::move(request));
  } catch (const base::Error&) {
    // The VM has ended, or will not obey. Nobody is left to tell.
  }
}

Task<> converse(Vm& vm, GuestCall& guest_call) {
  auto let_down = co_await guest_call.run();
  if (let_down) {
    co_await vm.blame_guest(*std::move(let_down));
  }
}

Task<Outcome> run_job(Services& services, const Sandbox::Use& use, std::string id, const Job& job,
                      Input& input, const Output& output) {
  const Clock::time_point start = Clock::now();
  const std::shared_ptr<Vm>& vm = use.vm();
  const gateway::Denials::Collector denials(use.sandbox().denials());
  GuestCall guest_call(GuestChannel(vm->connect()), job, input, output,
                       {.disk_bytes = vm->spec().disk_bytes, .now = vm->clock()});
  const base::ScopeExit unless_ended([&] {
    if (!guest_call.has_code_ended() && !vm->ending()) {
      services.background.start(cancel(vm, id));
    }
  });
  co_await vm->during(converse(*vm, guest_call));
  Outcome outcome = guest_call.outcome();
  if (outcome.timed_out) {
    vm->require_disk_space();
  }
  outcome.denied = denials.seen();
  outcome.timings.run = guest_call.code_ended_at() - start;
  co_return outcome;
}

void add_sandbox_env(Strings& env, const Sandbox& sandbox) {
  env.insert(sandbox.record().config.env.begin(), sandbox.record().config.env.end());
}

}  // namespace

Task<> run_command(Services& services, const Caller& caller, Sandbox& sandbox, guest::Exec exec,
                   Input& input, Output output) {
  const Sandbox::Use use = co_await sandbox.use(caller);
  exec.id = new_id("exec");
  add_sandbox_env(exec.env, sandbox);
  const Job job{{exec}, exec.timeout, exec.wants_artifacts};
  const base::Json details = sandbox.record().audit_details();
  // The tenant can read the record.
  const bool is_hidden = sandbox.record().config.hidden;
  const AuditedCall what{"exec", is_hidden ? std::string_view() : exec.command, exec.env,
                         sandbox.secrets(), details};
  co_await run_audited(services.audit, caller, what,
                       run_job(services, use, exec.id, job, input, output), output);
}

Task<> run_cell(Services& services, const Caller& caller, Sandbox& sandbox, guest::Cell cell,
                Input& input, Output output) {
  const Sandbox::Use use = co_await sandbox.use(caller);
  cell.id = new_id("cell");
  const Job job{{cell}, cell.timeout, cell.wants_artifacts};
  const Strings env = sandbox.record().config.env;
  const base::Json details = sandbox.record().audit_details();
  const AuditedCall what{"cell", cell.code, env, sandbox.secrets(), details};
  co_await run_audited(services.audit, caller, what,
                       run_job(services, use, cell.id, job, input, output), output);
}

Task<std::string> open_session(Services& services, const Caller& caller, Sandbox& sandbox,
                               Strings env) {
  const Sandbox::Use use = co_await sandbox.use(caller);
  add_sandbox_env(env, sandbox);
  std::string session = new_id("ses");
  guest::Message request = guest::OpenSession{session, std::move(env)};
  co_await ask_guest(*use.vm(), std::move(request));
  services.audit.record(caller, "session.open", sandbox.record().audit_details());
  co_return session;
}

Task<> close_session(const Caller& caller, Sandbox& sandbox, std::string session) {
  const Sandbox::Use use = co_await sandbox.use(caller);
  guest::Message request = guest::CloseSession{std::move(session)};
  co_await ask_guest(*use.vm(), std::move(request));
}

}  // namespace mayfly::agent
