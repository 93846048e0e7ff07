#include "agent/sandbox/recovery.h"

#include <algorithm>

#include "agent/async/failure.h"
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
  Worker worker;
  co_await worker.run(job);
  co_await files.sync();
}

Task<> use_final_save(Sandbox& sandbox, Files& files, std::string why_lost) {
  const SnapshotChain& chain = *sandbox.record().chain;
  // This keeps the save's files until the record names them.
  const FinalSave final_save(files, sandbox.record().tenant, chain.run);
  std::optional<FinalSave::Made> made;
  try {
    made = final_save.find(chain.stack, chain.saves);
    if (made) {
      co_await make_save_durable(made->stack, chain.stack, files);
    }
  } catch (const base::Error& error) {
    made.reset();
    why_lost = fmt::format("its VM saved itself while no agent was running, but {}", error.what());
  }
  Task<> change = made ? sandbox.mark_paused(*made) : sandbox.mark_failed(std::move(why_lost));
  co_await std::move(change);
}

Task<> do_recover(SandboxRef sandbox, Files& files, std::unique_ptr<Vmm> survivor) {
  if (sandbox->record().status == SandboxStatus::kRunning) {
    // A VMM that is still saving takes the connection and then ends, so it may leave a save too.
    const Failure failure = co_await sandbox->adopt(std::move(survivor));
    if (failure) {
      co_await use_final_save(*sandbox, files, failure->what());
    }
  }
  sandbox->start_timers();
}

}  // namespace

Task<> recover_sandbox(SandboxRef sandbox, Files& files, std::unique_ptr<Vmm> survivor) {
  return sandbox->exclusively(do_recover(sandbox, files, std::move(survivor)));
}

}  // namespace mayfly::agent
