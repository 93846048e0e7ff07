#include "agent/runtime/vm.h"

#include <unistd.h>

#include "agent/async/failure.h"
#include "agent/runtime/adoption.h"
#include "agent/store/full_disk.h"
#include "agent/templates/bake.h"
#include "base/file.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;
using base::ErrorKind;

/// A save writes up to all of memory and the disk.
constexpr auto kAnswerLimit = 10min;

/// The kernel lets go of a file that io_uring held a little after it was closed.
constexpr auto kSealLimit = 10s;

Task<> until_set(const std::optional<base::Error>& ending, Signal& changed) {
  while (!ending) {
    co_await changed.wait();
  }
}

}  // namespace

protocol::guest::Link link_after_restore(bool is_plugged, const Stack& stack) {
  using enum protocol::guest::Link;
  if (!is_plugged) {
    return kNone;
  }
  return stack.memory.size() > 1 ? kNew : kSame;
}

Vm::Vm(Parts parts)
    : parts_(std::move(parts)),
      plugged_(parts_.network.has_value()),
      private_layer_(file(chain().saves + 1, kDiskFile)),
      final_save_(parts_.files, parts_.tenant, chain().run) {
  if (plugged_) {
    taps_.push_back(std::move(parts_.network->tap));
  }
}

Task<> Vm::live() {
  const base::ScopeExit note_gone([this] {
    gone_ = true;
    changed_.notify();
  });
  try {
    co_await parts_.vmm->supervise(first_of(until_set(ending_, changed_), serve_network()));
  } catch (const base::Error& error) {
    end(error);
  } catch (...) {
    // The agent is stopping, and could not pause it. It waits for the next, as after a crash.
    if (!ending_) {
      parts_.vmm->detach();
      end({ErrorKind::kSystem, "the agent is stopping"});
      throw;
    }
  }
  ::unlink(parts_.socket.c_str());
  console()->close();
  co_await parts_.vmm->kill();
  parts_.vmm.get_deleter().give_back();
}

void Vm::end(const base::Error& reason) {
  if (!ending_) {
    ending_ = reason;
    parts_.memory.reset();
    changed_.notify();
  }
}

Task<> Vm::until_gone() {
  while (!gone_) {
    co_await changed_.wait();
  }
}

Task<> Vm::until_ended() {
  co_await until_set(ending_, changed_);
  throw base::Error(*ending_);
}

Task<> Vm::serve_network() {
  return plugged_ ? parts_.gateway.serve(std::move(parts_.network->connections),
                                         std::move(parts_.network->queries))
                  : until_cancelled();
}

Task<> Vm::during(Task<> work) { return first_of(until_ended(), std::move(work)); }

Stream Vm::connect() { return parts_.vmm->connect(); }

GuestClock Vm::clock() const {
  return [this] { return held_since_.value_or(Clock::now()) - held_for_; };
}

void Vm::require_disk_space() const {
  if (is_disk_full()) {
    fail_for_full_disk();
  }
}

Task<> Vm::blame_guest(std::string what) {
  co_await during(sleep_for(1s));
  parts_.vmm->fail(what);
}

Task<control::Done> Vm::ask(control::Request request) {
  parts_.vmm->send(std::move(request));
  co_return co_await answer();
}

Task<control::Done> Vm::answer() {
  control::Done done;
  const bool answered = co_await within(kAnswerLimit, during(into(done, parts_.vmm->done())));
  if (!answered) {
    end({ErrorKind::kGuestFailed, "mayfly-vmm stopped answering"});
    throw base::Error(*ending_);
  }
  co_return done;
}

FileRef Vm::file(std::uint64_t save, const char* part) const {
  return file_of_run(parts_.files, parts_.tenant, chain().run, save, part);
}

Task<> Vm::restore() {
  // The socket comes first, so that live() cannot have ended without removing it.
  control::Outlive outlive{.listener = listen_for_next_agent(parts_.socket),
                           .patience = parts_.patience};
  control::Restore files = chain().stack.restore_request(private_layer_->create());
  files.taps = std::move(taps_);
  parts_.vmm->send(std::move(files));
  // While the VMM is at work, so that it costs the caller no time.
  final_save_.create_files(outlive);
  co_await answer();
  control::Request request = std::move(outlive);
  co_await ask(std::move(request));
}

Task<> Vm::rejoin() {
  control::Done measured = co_await ask(control::Measure());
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

Task<> Vm::save() {
  const std::uint64_t number = chain().saves + 1;
  const std::array files = {file(number, kStateFile), file(number, kMemoryFile),
                            file(number + 1, kDiskFile)};
  control::Save save{
      .state = files[0]->create(), .memory_layer = files[1]->create(), .diff = true, .sync = false};
  save.next_private_layers.push_back(files[2]->create());

  held_since_ = Clock::now();
  saved_at_ = Clock::wall();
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
  const std::uint64_t number = ++parts_.chain.saves;
  Stack& stack = parts_.chain.stack;
  stack.state = file(number, kStateFile);
  stack.memory.push_back(file(number, kMemoryFile));
  stack.disk.push_back(std::exchange(private_layer_, file(number + 1, kDiskFile)));
  unrecorded_.insert(unrecorded_.end(), {stack.state, stack.memory.back(), stack.disk.back()});
}

Task<> Vm::restack() {
  control::Request request = chain().stack.restack_request();
  co_await ask(std::move(request));
}

Task<> Vm::resume() {
  const base::ScopeExit let_time_pass([this] {
    held_for_ += Clock::now() - held_since_.value_or(Clock::now());
    held_since_.reset();
  });
  co_await ask(control::Resume());
}

Task<GuestActivity> Vm::activity() {
  const control::Done measured = co_await ask(control::Measure());
  GuestActivity activity{.measured_at = Clock::wall()};
  for (const auto& [name, count] : measured.counters) {
    if (name.ends_with(".bytes_read") || name.ends_with(".bytes_written")) {
      activity.disk_bytes += count;
    } else if (name.ends_with(".rx_frames") || name.ends_with(".tx_frames")) {
      activity.network_frames += count;
    }
  }
  activity.cpu_time = parts_.vmm->cpu_time();
  co_return activity;
}

/// After a failure the kernel may have dropped the pages, and a second try would seem to work.
Task<> Vm::sync_unrecorded() {
  std::vector<base::Fd> files;
  std::ranges::transform(unrecorded_, std::back_inserter(files), &StoredFile::open);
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
  for (const FileRef& each : unrecorded_) {
    while (!parts_.files.is_sealed(*each)) {
      if (Clock::now() > give_up) {
        end({ErrorKind::kGuestFailed, "mayfly-vmm kept a saved file open for writing"});
        throw base::Error(*ending_);
      }
      co_await sleep_for(2ms);
    }
    each->measure();
  }
  co_await add_checksums(unrecorded_);
  co_await sync_unrecorded();
  Stack& stack = parts_.chain.stack;
  stack.digest = digest_of_state(stack.state->open());
  co_await keep_shallow(stack, spec(), parts_.files, parts_.tenant);
  co_await parts_.files.sync();
}

}  // namespace mayfly::agent
