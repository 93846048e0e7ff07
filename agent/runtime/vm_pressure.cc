// A VM's side of admission.h and pressure.h: it is measured, held and spilled.

#include <sys/stat.h>

#include "agent/async/failure.h"
#include "agent/runtime/runtime.h"

namespace mayfly::agent {
namespace {

/// An old guest refuses the message, and its own timers then count the time.
Task<> tell_time_held(Stream guest, std::chrono::milliseconds time) {
  std::string bytes;
  protocol::guest::append_message(bytes, protocol::guest::Hello());
  protocol::guest::append_message(bytes, protocol::guest::Held{time});
  co_await guest.write(bytes);
  std::string_view answer;
  co_await within(std::chrono::seconds(10), into(answer, guest.read()));
}

}  // namespace

/// From now on its VMM's answers are read in order, so it can be sent requests at any time.
void Vm::note_started() {
  if (Account* const own = account()) {
    own->vm = this;
    runtime_.admission_.note_started(*own);
  }
}

std::uint64_t Vm::memory_bytes() const { return account() != nullptr ? account()->used : 0; }

std::uint64_t Vm::measure_memory() {
  if (Account* const own = account()) {
    runtime_.monitor_.measure(*own);
  }
  return memory_bytes();
}

void Vm::note_use() {
  if (Account* const own = account()) {
    own->requested_at = Clock::now();
    runtime_.admission_.note_activity(*own);
    runtime_.monitor_.set_weight(*own);
  }
}

void Vm::set_hold(Hold hold) {
  const bool was_held = std::exchange(hold_, hold) != Hold::kNone;
  update_clocks();
  if (was_held != (hold != Hold::kNone)) {
    runtime_.background_.start(apply_hold(shared_from_this()));
  }
}

/// A VMM that does not obey is found out by its growth.
Task<> Vm::apply_hold(std::shared_ptr<Vm> self) { co_await failure_of(self->stop_or_run()); }

/// The request is chosen only when its turn has come, so the last one sent is always right.
Task<> Vm::stop_or_run() {
  const AsyncMutex::Lock lock = co_await asking_.lock();
  const bool stops = is_saving_ || hold_ != Hold::kNone;
  if (stops) {
    vmm_->send(protocol::control::Pause());
  } else {
    vmm_->send(protocol::control::Resume());
  }
  co_await answer();
  if (!stops) {
    credit_guest();
  }
}

Task<> Vm::spill() {
  base::Fd file = runtime_.files_.take_scratch();
  // The kernel shows a process which pages are cached only for a file that its uid may write. This
  // one has no name, so nobody else can open it.
  ::fchmod(file.get(), 0666);
  protocol::control::Request request = protocol::control::Spill{std::move(file)};
  is_spilling_ = true;
  update_clocks();
  protocol::control::Done done;
  const Failure failure = co_await failure_of(into(done, ask(std::move(request))));
  is_spilling_ = false;
  update_clocks();
  if (!is_saving_ && hold_ == Hold::kNone) {
    credit_guest();
  }
  rethrow(failure);
  spilled_bytes_ = std::min(done.counters["spill.file_bytes"], spec().memory_bytes);
}

Task<> Vm::pause_sandbox() {
  if (!ending_) {
    co_await options_.pause();
  }
}

void Vm::update_clocks() {
  const bool is_held = is_spilling_ || hold_ == Hold::kWaiting;
  time_held_.turn(is_held);
  time_stood_.turn(is_held || is_saving_);
}

/// The guest keeps its code's time limits too, by a clock that runs on while it is held.
void Vm::credit_guest() {
  const auto time = std::chrono::floor<std::chrono::milliseconds>(time_held() - time_credited_);
  // A template's snapshot must have no connection.
  if (time.count() > 0 && !ending_ && options_.saving != Saving::kOnce) {
    runtime_.background_.start(tell_time_held(connect(), time));
    time_credited_ += time;
  }
}

}  // namespace mayfly::agent
