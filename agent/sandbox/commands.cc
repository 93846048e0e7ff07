// SandboxHandle's methods that run code in the guest.

#include <nlohmann/json.hpp>

#include "agent/guest/guest_call.h"
#include "agent/guest/guest_request.h"
#include "agent/sandbox/audited_call.h"
#include "agent/sandbox/host_state.h"
#include "agent/sandbox/sandbox_handle.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

namespace guest = protocol::guest;

Task<> cancel(std::shared_ptr<Vm> vm, std::string id) {
  guest::Message request = guest::Cancel{std::move(id)};
  // After a failure, the VM has ended or will not obey. Nobody is left to tell.
  co_await failure_of(ask_guest(*vm, std::move(request)));
}

Task<> run_or_blame_guest(Vm& vm, GuestCall& guest_call) {
  auto fault = co_await guest_call.run();
  if (fault) {
    co_await vm.blame_guest(*std::move(fault));
  }
}

Task<Outcome> run_job(Services& services, const Sandbox::Use& use, std::string id, const Job& job,
                      Input& input, const Output& output) {
  const Clock::time_point start = Clock::now();
  const std::shared_ptr<Vm>& vm = use.vm();
  const gateway::Denials::Collector denials(use.sandbox().denials());
  GuestCall guest_call(GuestChannel(vm->connect()), job, input, output,
                       {.disk_bytes = vm->spec().disk_bytes,
                        .now = vm->clock(),
                        .time_held = std::bind_front(&Vm::time_held, vm.get())});
  const base::ScopeExit unless_ended([&] {
    if (!guest_call.has_code_ended() && !vm->ending()) {
      services.background.start(cancel(vm, id));
    }
  });
  co_await vm->during(run_or_blame_guest(*vm, guest_call));
  Outcome outcome = guest_call.outcome();
  if (outcome.timed_out) {
    vm->require_room();
  }
  outcome.denied = denials.seen();
  outcome.timings.run = guest_call.code_ended_at() - start;
  co_return outcome;
}

}  // namespace

Task<> SandboxHandle::exec(guest::Exec exec, Input& input, Output output) const {
  const Sandbox::Use use = co_await sandbox_->use(caller_);
  exec.id = new_id("exec");
  exec.env.merge(Strings(record().config.env));
  const Job job{{exec}, exec.timeout, exec.wants_artifacts};
  const base::Json details = record().audit_details();
  // The tenant can read the record.
  const bool is_hidden = record().config.hidden;
  const AuditedCall what{"exec", is_hidden ? std::string_view() : exec.command, exec.env,
                         sandbox_->secrets(), details};
  co_await run_audited(host_->services.audit, caller_, what,
                       run_job(host_->services, use, exec.id, job, input, output), output);
}

Task<> SandboxHandle::run_cell(guest::Cell cell, Input& input, Output output) const {
  const Sandbox::Use use = co_await sandbox_->use(caller_);
  cell.id = new_id("cell");
  const Job job{{cell}, cell.timeout, cell.wants_artifacts};
  const Strings env = record().config.env;
  const base::Json details = record().audit_details();
  const AuditedCall what{"cell", cell.code, env, sandbox_->secrets(), details};
  co_await run_audited(host_->services.audit, caller_, what,
                       run_job(host_->services, use, cell.id, job, input, output), output);
}

Task<std::string> SandboxHandle::open_session(Strings env) const {
  const Sandbox::Use use = co_await sandbox_->use(caller_);
  env.merge(Strings(record().config.env));
  std::string session = new_id("ses");
  guest::Message request = guest::OpenSession{session, std::move(env)};
  co_await ask_guest(*use.vm(), std::move(request));
  host_->services.audit.record(caller_, "session.open", record().audit_details());
  co_return session;
}

Task<> SandboxHandle::close_session(std::string session) const {
  const Sandbox::Use use = co_await sandbox_->use(caller_);
  guest::Message request = guest::CloseSession{std::move(session)};
  co_await ask_guest(*use.vm(), std::move(request));
}

}  // namespace mayfly::agent
