// The part of Vm for one that is saved again and again, and that outlives the agent.

#include <unistd.h>

#include "agent/async/failure.h"
#include "agent/runtime/runtime.h"
#include "agent/store/full_disk.h"
#include "base/file.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;
using base::ErrorKind;

/// The kernel lets go of a file that io_uring held a little after it was closed.
constexpr auto kSealLimit = 10s;

}  // namespace

void Vm::persist(SnapshotChain chain) {
  FinalSave final_save(runtime_.files_, options_.tenant, chain.run);
  saves_.emplace(Saves{std::move(chain), std::move(final_save)});
  saves_->private_layer = file(saves_->chain.saves + 1, kDiskFile);
  // The chain holds the files from here on, so that those which are merged away can be removed.
  options_.source = LayerStack();
  console()->append(std::exchange(options_.earlier_console, {}));
  // restore() and rejoin() read their own answers.
  has_started_ = true;
  runtime_.background_.start(supervise_until_gone(shared_from_this()));
}

Task<> Vm::supervise_until_gone(std::shared_ptr<Vm> self) {
  const base::ScopeExit note_gone([&] {
    self->is_gone_ = true;
    self->changed_.notify();
  });
  try {
    co_await self->supervise(self->until_ended());
  } catch (const base::Error& error) {
    self->end(error);
  } catch (...) {
    // The agent is stopping, and could not pause the VM. It waits for the next, as after a crash.
    if (!self->ending_) {
      self->vmm_->process().detach();
      self->end({ErrorKind::kSystem, "the agent is stopping"});
      throw;
    }
  }
  ::unlink(self->socket().c_str());
  self->console()->close();
  co_await self->kill();
}

Task<> Vm::until_gone() {
  while (!is_gone_) {
    co_await changed_.wait();
  }
}

FileRef Vm::file(std::uint64_t save, const char* part) const {
  return file_of_run(runtime_.files_, options_.tenant, chain().run, save, part);
}

Task<> Vm::restore() {
  // The socket comes first, so that supervise_until_gone() cannot have ended without removing it.
  control::Outlive outlive{.listener = listen_for_next_agent(),
                           .patience = runtime_.config_.idle_pause};
  control::Restore files = chain().stack.restore_request(saves_->private_layer->create());
  files.taps = std::move(taps_);
  vmm_->send(std::move(files));
  // These are made while the VMM is at work, so that they cost the caller no time.
  saves_->final_save.create_files(outlive);
  co_await answer();
  control::Request request = std::move(outlive);
  co_await ask(std::move(request));
}

Task<> Vm::save() {
  const std::uint64_t number = chain().saves + 1;
  const std::array files = {file(number, kStateFile), file(number, kMemoryFile),
                            file(number + 1, kDiskFile)};
  control::Save save{
      .state = files[0]->create(), .memory_layer = files[1]->create(), .diff = true, .sync = false};
  save.next_private_layers.push_back(files[2]->create());

  paused_since_ = Clock::now();
  saves_->saved_at = Clock::wall();
  co_await ask(control::Pause());
  control::Request request = std::move(save);
  try {
    co_await ask(std::move(request));
  } catch (const base::Error& error) {
    throw naming_full_disk(error);
  }
  count_save();
  co_await restack();
}

void Vm::count_save() {
  const std::uint64_t number = ++saves_->chain.saves;
  LayerStack& stack = saves_->chain.stack;
  stack.state = file(number, kStateFile);
  stack.memory.push_back(file(number, kMemoryFile));
  stack.disk.push_back(std::exchange(saves_->private_layer, file(number + 1, kDiskFile)));
  saves_->unrecorded.insert(saves_->unrecorded.end(),
                            {stack.state, stack.memory.back(), stack.disk.back()});
}

Task<> Vm::restack() {
  control::Request request = chain().stack.restack_request();
  co_await ask(std::move(request));
}

Task<> Vm::resume() {
  const base::ScopeExit let_time_pass([this] {
    paused_for_ += Clock::now() - paused_since_.value_or(Clock::now());
    paused_since_.reset();
  });
  co_await ask(control::Resume());
}

/// After a failure the kernel may have dropped the pages, and a second try would seem to work.
Task<> Vm::sync_unrecorded() {
  std::vector<base::Fd> files;
  std::ranges::transform(saves_->unrecorded, std::back_inserter(files), &StoredFile::open);
  const auto job = [&] {
    for (const base::Fd& each : files) {
      base::sync_file(each, "the sandbox's saved files");
    }
  };
  Worker worker;
  const auto failure = co_await failure_of(worker.run(job));
  if (failure) {
    end(*failure);
    rethrow(failure);
  }
}

Task<> Vm::seal() {
  const auto give_up = Clock::now() + kSealLimit;
  for (const FileRef& each : saves_->unrecorded) {
    while (!runtime_.files_.is_sealed(*each)) {
      if (Clock::now() > give_up) {
        end({ErrorKind::kGuestFailed, "mayfly-vmm kept a saved file open for writing"});
        throw base::Error(*ending_);
      }
      co_await sleep_for(2ms);
    }
    each->measure();
  }
  co_await add_checksums(saves_->unrecorded);
  co_await sync_unrecorded();
  LayerStack& stack = saves_->chain.stack;
  stack.digest = digest_of_state(stack.state->open());
  co_await merge_if_deep(stack, spec(), runtime_.files_, options_.tenant);
  co_await runtime_.files_.sync();
}

}  // namespace mayfly::agent
