#include "agent/launcher/launcher.h"

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {

Launcher::Launcher(Path program, std::uint64_t memory_budget, TaskGroup& background)
    : program_(std::move(program)), memory_budget_(memory_budget), background_(background) {}

Task<Launcher::Handle> Launcher::launch(std::uint64_t memory_bytes) {
  if (!waiting_.empty() || !has_room(memory_bytes)) {
    co_await wait_for_room(memory_bytes);
  }
  auto vmm = std::make_unique<Vmm>(program_);
  memory_in_use_ += memory_bytes;
  co_return Handle(vmm.release(), Retire{this, memory_bytes});
}

/// A VM that is larger than the whole budget may still run alone.
bool Launcher::has_room(std::uint64_t memory_bytes) const {
  return memory_in_use_ == 0 || memory_in_use_ + memory_bytes <= memory_budget_;
}

Task<> Launcher::wait_for_room(std::uint64_t memory_bytes) {
  if (waiting_.size() >= kMaxWaiting) {
    base::fail(base::ErrorKind::kBusy, "the host is full, and {} calls are waiting. Try again",
               kMaxWaiting);
  }
  const auto place = waiting_.emplace(waiting_.end());
  const base::ScopeExit leave([this, place] {
    waiting_.erase(place);
    wake_first();
  });
  const auto give_up = Clock::now() + kMaxWait;
  while (place != waiting_.begin() || !has_room(memory_bytes)) {
    if (Clock::now() >= give_up) {
      base::fail(base::ErrorKind::kBusy, "the host had no room for a VM for {} s. Try again",
                 kMaxWait.count());
    }
    co_await within(give_up - Clock::now(), place->wait());
  }
}

void Launcher::wake_first() {
  if (!waiting_.empty()) {
    waiting_.front().notify();
  }
}

void Launcher::Retire::operator()(Vmm* vmm) const {
  launcher->background_.start(launcher->reap(std::unique_ptr<Vmm>(vmm), memory_bytes));
}

Task<> Launcher::reap(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes) {
  const base::ScopeExit give_back([this, memory_bytes] {
    memory_in_use_ -= memory_bytes;
    wake_first();
  });
  co_await vmm->kill();
}

}  // namespace mayfly::agent
