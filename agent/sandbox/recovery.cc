// Sandbox::recover(): what an agent that starts does with a stored sandbox.

#include <algorithm>

#include "agent/sandbox/sandbox.h"
#include "base/file.h"

namespace mayfly::agent {
namespace {

/// The VMM finished its own save, but nobody has finished the earlier ones that the record lacks.
Task<> make_save_durable(const LayerStack& saved, const LayerStack& recorded, Files& files) {
  const std::vector<FileRef> finished = recorded.files();
  std::vector<FileRef> unfinished = saved.files();
  std::erase_if(unfinished,
                [&](const FileRef& file) { return std::ranges::count(finished, file) > 0; });
  co_await add_checksums(unfinished);
  const auto job = [&] {
    for (const FileRef& file : saved.files()) {
      base::sync_file(file->open(), "the sandbox's saved files");
    }
  };
  co_await run_blocking(job);
  co_await files.sync();
}

}  // namespace

Task<> Sandbox::recover(Locked, std::unique_ptr<Vmm> survivor) {
  if (record_.status == SandboxStatus::kRunning) {
    // The time of the last use is not stored with every command.
    note_use();
    // A VMM that is still saving takes the connection and then ends, so it may leave a save too.
    if (survivor) {
      co_await adopt(std::move(survivor));
    }
    if (!vm_ || vm_->ending()) {
      std::string why_lost = vm_ ? error() : "its VM ended while no agent was running";
      co_await use_final_save(std::move(why_lost));
    }
  }
  start_timers();
}

Task<> Sandbox::adopt(std::unique_ptr<Vmm> survivor) {
  using protocol::guest::Link;
  VmOptions options = vm_options(Quotas::Check::kNo);
  vm_ = co_await services_.runtime.adopt(std::move(options), *record_.chain, std::move(survivor));
  services_.background.start(watch(shared_from_this(), vm_));
  if (!vm_->ending()) {
    const Link link = vm_->is_plugged() ? Link::kNew : Link::kNone;
    co_await thaw(link);
  }
  if (vm_->ending()) {
    co_await vm_->until_gone();
  }
}

Task<> Sandbox::use_final_save(std::string why_lost) {
  SnapshotChain& chain = *record_.chain;
  // This keeps the save's files until the record names them.
  const FinalSave final_save(services_.files, record_.tenant, chain.run);
  std::optional<FinalSave::Made> made;
  try {
    made = final_save.find(chain.stack, chain.saves);
    if (made) {
      co_await make_save_durable(made->stack, chain.stack, services_.files);
    }
  } catch (const base::Error& error) {
    made.reset();
    why_lost = fmt::format("its VM saved itself while no agent was running, but {}", error.what());
  }
  if (!made) {
    co_await mark_failed(std::move(why_lost));
    co_return;
  }
  record_.status = SandboxStatus::kPaused;
  chain.stack = made->stack;
  chain.saves = made->saves;
  record_.last_save = LastSave{.at = made->at, .is_unfrozen = true};
  co_await store_without_vm();
  co_await audit(record_.actor(), "sandbox.pause", "no agent was running");
}

}  // namespace mayfly::agent
