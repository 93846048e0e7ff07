// A VM that is saved again and again, and that outlives the agent. Its VMM listens on the socket
// "<state folder>/vms/<run>.<pid>", where the next agent finds it and takes it over.

#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/async/time_slice.h"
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

constexpr const char* kFolder = "vms";

/// `join` is bind or connect. A socket's address is too short for every path, so it names the
/// folder by a descriptor.
base::Fd make_socket(const Path& path, int (*join)(int, const sockaddr*, socklen_t)) {
  const base::Fd folder = base::open_file(path.parent_path(), O_PATH);
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to_n(address.sun_path, sizeof(address.sun_path) - 1, "/proc/self/fd/{}/{}",
                   folder.get(), path.filename().string());
  base::Fd socket(base::check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                              "cannot make a socket"));
  const bool joined =
      join(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  return joined ? std::move(socket) : base::Fd();
}

base::Fd listen_at(const Path& path) {
  base::Fd listener = make_socket(path, ::bind);
  if (!listener || ::listen(listener.get(), SOMAXCONN) < 0) {
    base::fail(ErrorKind::kSystem, "cannot make a socket in the state folder: {}",
               base::describe_errno(errno));
  }
  return listener;
}

std::unique_ptr<Vmm> adopt_vmm(Spawner& spawner, const Path& socket) {
  const std::string suffix = socket.extension();
  const pid_t pid = suffix.empty() ? 0 : std::atoi(suffix.c_str() + 1);
  // Only the VMM holds the listener. So if that answers, the process is the one that had this pid.
  base::Fd control = make_socket(socket, ::connect);
  auto process = control ? spawner.adopt(pid, std::move(control)) : nullptr;
  return process ? std::make_unique<Vmm>(std::move(process)) : nullptr;
}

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
  self->console()->close();
  co_await self->kill();
  // If the agent stops first, the next one removes the socket.
  const Path address = self->socket();
  const auto remove_socket = [&] { ::unlink(address.c_str()); };
  co_await self->runtime_.files_.create_off_loop(remove_socket);
}

Task<> Vm::until_gone() {
  while (!is_gone_) {
    co_await changed_.wait();
  }
}

FileRef Vm::file(std::uint64_t save, const char* part) const {
  return file_of_run(runtime_.files_, options_.tenant, chain().run, save, part);
}

/// `pooled` is the rest of what came with a VMM from the pool, or empty.
Task<> Vm::restore(PooledVm pooled) {
  // The guest may ask for its network before these requests have been answered.
  const AsyncMutex::Lock lock = co_await asking_.lock();
  Files& files = runtime_.files_;
  startup_.is_pooled = static_cast<bool>(pooled.private_layer);
  if (!startup_.is_pooled) {
    pooled.private_layer = files.take_scratch();
    control::Restore request = chain().stack.restore_request(pooled.private_layer.duplicate());
    request.taps_on_demand = true;
    request.working_set = rehearsed_pages(chain().stack, /*with_reads=*/false);
    vmm_->send(std::move(request));
  }
  if (pooled.is_paused) {
    vmm_->send(control::Resume());
  }
  // These are made while the VMM is at work, so that they cost the caller no time.
  control::Outlive outlive{.patience = runtime_.config_.idle_pause};
  const Path address = socket();
  const auto create = [&] {
    saves_->private_layer->link(pooled.private_layer);
    // The layer cannot be sealed while anyone has it open for writing.
    pooled.private_layer = {};
    saves_->final_save.create_files(outlive);
    outlive.listener = listen_at(address);
  };
  co_await files.create_off_loop(create);
  if (ending_) {
    // supervise_until_gone() may have looked for the socket before it was there.
    ::unlink(address.c_str());
    throw base::Error(*ending_);
  }
  vmm_->send(std::move(outlive));
  for (int unanswered = pooled.is_paused ? 3 : 2; unanswered > 0; --unanswered) {
    co_await answer();
  }
}

Task<> Vm::save() {
  const std::uint64_t number = chain().saves + 1;
  const std::array files = {file(number, kStateFile), file(number, kMemoryFile),
                            file(number + 1, kDiskFile)};
  control::Save save{.diff = true, .sync = false};
  const auto create = [&] {
    save.state = files[0]->create();
    save.memory_layer = files[1]->create();
    save.next_private_layers.push_back(files[2]->create());
  };
  co_await runtime_.files_.create_off_loop(create);

  is_saving_ = true;
  update_clocks();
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
  is_saving_ = false;
  const base::ScopeExit let_time_pass([this] { update_clocks(); });
  co_await stop_or_run();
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
  const auto failure = co_await failure_of(run_blocking(job));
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
  std::string digest;
  const auto hash = [&] { digest = digest_of_state(stack.state->open()); };
  co_await run_blocking(hash);
  stack.digest = std::move(digest);
  co_await merge_if_deep(stack, spec(), runtime_.files_, options_.tenant);
  co_await runtime_.files_.sync();
}

Path Vm::socket() const {
  return runtime_.config_.state_dir / kFolder /
         fmt::format("{}.{}", chain().run, vmm_->process().id());
}

Task<Runtime::Survivors> Runtime::find_survivors(const std::set<std::string>& runs) {
  make_private_folder(config_.state_dir / kFolder);
  Survivors found;
  TimeSlice slice;
  for (const Path& socket : std::filesystem::directory_iterator(config_.state_dir / kFolder)) {
    if (auto vmm = adopt_vmm(spawner_, socket); vmm && runs.contains(socket.stem())) {
      found[socket.stem()] = std::move(vmm);
    } else {
      ::unlink(socket.c_str());
    }
    co_await slice.pause_if_due();
  }
  co_return found;
}

Task<std::shared_ptr<Vm>> Runtime::adopt(VmOptions options, SnapshotChain chain,
                                         std::unique_ptr<Vmm> survivor) {
  survivor->charge(admission_.reserve_now(options.tenant));
  const auto vm = std::make_shared<Vm>(*this, std::move(options), std::move(survivor));
  // It is as if it had just been saved. What it holds is no growth, and has to count at once.
  vm->is_saving_ = true;
  vm->measure_memory();
  admission_.extend_grant(*vm->account());
  Failure failure = co_await failure_of(vm->take_network());
  if (failure) {
    vm->is_plugged_ = false;
    log_warning(fmt::format("{} goes on unplugged: {}", vm->options_.sandbox_id, failure->what()));
  }
  vm->persist(std::move(chain));
  failure = co_await failure_of(vm->rejoin());
  if (failure) {
    vm->end({ErrorKind::kGuestFailed, fmt::format("it could not be adopted: {}", failure->what())});
  }
  vm->note_started();
  co_return vm;
}

/// Catches up with the saves of an adopted VMM, gives it its new network, and leaves it paused.
Task<> Vm::rejoin() {
  control::Done measured = co_await measure();
  spilled_bytes_ = std::min(measured.counters["spill.file_bytes"], spec().memory_bytes);
  const std::uint64_t unrecorded = measured.counters["saves"] - chain().saves;
  if (unrecorded > kMaxUnrecordedSaves) {
    base::fail(ErrorKind::kCorrupt, "its VMM has not made the saves that are on record");
  }
  for (std::uint64_t i = 0; i < unrecorded; ++i) {
    count_save();
  }
  co_await restack();
  control::Request replug = control::Replug{std::move(taps_)};
  co_await ask(std::move(replug));
}

}  // namespace mayfly::agent
