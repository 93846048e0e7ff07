// The part of a sandbox's state machine that follows a crash: of the agent, the guest or the host.

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/sandbox/sandbox.h"
#include "base/file.h"

namespace mayfly::agent {

Task<> Sandbox::recover(std::unique_ptr<Vmm> waiting) {
  return in_turn(do_recover(std::move(waiting)));
}

Task<> Sandbox::do_recover(std::unique_ptr<Vmm> waiting) {
  if (record_.status == SandboxStatus::kRunning) {
    // When it was last used is not stored with every command.
    note_use();
    if (waiting) {
      co_await adopt(std::move(waiting));
    }
    // A VMM that was still saving took the connection, and then ended.
    if (!vm_ || vm_->ending()) {
      co_await take_up_final_save();
    }
  }
  services_.background.start(look_after(shared_from_this()));
}

Task<> Sandbox::adopt(std::unique_ptr<Vmm> waiting) {
  VmOptions options = vm_options(Quotas::Check::kNo);
  vm_ = co_await services_.runtime.adopt(std::move(options), *record_.chain, std::move(waiting));
  services_.background.start(watch(shared_from_this(), vm_));
  if (!vm_->ending()) {
    using protocol::guest::Link;
    const Link link = vm_->is_plugged() ? Link::kNew : Link::kNone;
    co_await thaw(link);
  }
  if (vm_->ending()) {
    co_await vm_->until_gone();
  }
}

/// Without one, the sandbox has failed.
Task<> Sandbox::take_up_final_save() {
  const FinalSave files(services_.files, record_.tenant, record_.chain->run);
  std::string reason = vm_ ? vm_->ending()->what() : "its VM ended while no agent was running";
  std::optional<FinalSave::Made> made;
  try {
    made = files.find(record_.chain->stack, record_.chain->saves);
    if (made) {
      // The VMM has finished its own save, but nobody has those that were never recorded.
      const std::vector<FileRef> recorded = record_.chain->stack.files();
      std::vector<FileRef> unrecorded = made->stack.files();
      std::erase_if(unrecorded,
                    [&](const FileRef& file) { return std::ranges::count(recorded, file) > 0; });
      co_await add_checksums(unrecorded);
      const auto job = [&] {
        for (const FileRef& file : made->stack.files()) {
          base::sync_file(file->open(), "the sandbox's saved files");
        }
      };
      Worker worker;
      co_await worker.run(job);
      co_await services_.files.sync();
    }
  } catch (const base::Error& error) {
    made.reset();
    reason = fmt::format("its VM saved itself while no agent was running, but {}", error.what());
  }
  if (!made) {
    co_await fail(std::move(reason));
    co_return;
  }
  record_.status = SandboxStatus::kPaused;
  record_.chain->stack = std::move(made->stack);
  record_.chain->saves = made->saves;
  record_.last_save = LastSave{.at = made->at, .is_unfrozen = true};
  vm_.reset();
  charge_tenant();
  const auto failure = co_await failure_of(store(record_));
  if (failure) {
    log_warning(failure->what());
  }
  base::Json details = audit_details();
  details["reason"] = "no agent was running";
  co_await services_.record_audit(nobody(), "sandbox.pause", details);
}

Task<> Sandbox::do_notice_crash() {
  if (vm_ && vm_->ending()) {
    co_await vm_->until_gone();
    co_await fail(vm_->ending()->what());
  }
}

Task<> Sandbox::fail(std::string reason) {
  SandboxRecord next = record_;
  next.status = SandboxStatus::kFailed;
  next.error = std::move(reason);
  next.console = console()->tail();
  if (!next.last_save) {
    next.chain.reset();
  }
  // The old record names a VM that has gone, which the next agent would take for a failure too.
  record_ = next;
  published_in_ = 0;
  vm_.reset();
  charge_tenant();
  const auto failure = co_await failure_of(store(std::move(next)));
  if (failure) {
    log_warning(failure->what());
  }
  co_await services_.record_audit(nobody(), "sandbox.fail", audit_details());
}

Task<std::optional<std::string>> Sandbox::resume(const Caller& caller) {
  const Use use(shared_from_this());
  std::optional<std::string> failure;
  co_await in_turn(do_revive(caller, Clock::now(), failure));
  co_return failure;
}

Task<> Sandbox::do_revive(const Caller& caller, Clock::time_point asked_at,
                          std::optional<std::string>& failure) {
  co_await do_notice_crash();
  if (record_.status != SandboxStatus::kFailed || !record_.last_save || is_elsewhere()) {
    std::shared_ptr<Vm> vm;
    co_await do_resume(caller, asked_at, vm);
    co_return;
  }
  failure = record_.error;
  const LastSave save = *record_.last_save;
  co_await launch(save.needs_confining, asked_at);
  base::Json details = audit_details();
  details["saved_at"] = base::time_text(save.at);
  co_await services_.record_audit(caller, "sandbox.resume", details);
}

}  // namespace mayfly::agent
