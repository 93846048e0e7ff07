#include "agent/runtime/launcher.h"

#include "agent/async/log.h"
#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {

Launcher::Launcher(Spawner& spawner, std::uint64_t memory_budget, std::chrono::seconds max_wait,
                   std::size_t pool_depth, TaskGroup& background)
    : spawner_(spawner),
      pool_(pool_depth, [this](std::unique_ptr<Vmm> vmm) { Retire{this, 0}(vmm.release()); }),
      memory_budget_(memory_budget),
      max_wait_(max_wait),
      background_(background) {}

std::unique_ptr<Vmm> Launcher::start_blank() { return std::make_unique<Vmm>(spawner_.spawn()); }

std::unique_ptr<Vmm> Launcher::assign(std::unique_ptr<Vmm> blank, std::uint32_t vcpus,
                                      std::uint64_t memory_bytes) {
  const Clock::time_point now = Clock::now();
  if (!blank || blank->has_ended()) {
    blank = start_blank();
  }
  blank->assign(vcpus, memory_bytes, now);
  return blank;
}

Task<Launcher::Handle> Launcher::launch(std::uint32_t vcpus, std::uint64_t memory_bytes,
                                        Clock::time_point asked_at) {
  co_await wait_for_room(memory_bytes, asked_at + max_wait_);
  co_return adopt(assign(std::move(blank_), vcpus, memory_bytes), memory_bytes);
}

Task<Launcher::Handle> Launcher::launch_new(std::uint32_t vcpus, std::uint64_t memory_bytes) {
  co_await wait_for_room(memory_bytes, Clock::now() + max_wait_);
  co_return adopt(assign(nullptr, vcpus, memory_bytes), memory_bytes);
}

Launcher::Handle Launcher::take_ready(Standby kind) {
  const std::uint64_t memory_bytes = kind.memory_bytes;
  std::unique_ptr<Vmm> vmm = waiting_.empty() ? pool_.take(std::move(kind)) : nullptr;
  if (!vmm) {
    return {};
  }
  vmm->restart_clock();
  return adopt(std::move(vmm), memory_bytes);
}

Launcher::Handle Launcher::adopt(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes) {
  memory_in_use_ += memory_bytes;
  pool_.shrink_to(room());
  return {vmm.release(), Retire{this, memory_bytes}};
}

/// A failure here would meet the next call too, which can report it.
void Launcher::restock() {
  try {
    while (Pool::Shelf* shelf = waiting_.empty() ? pool_.next_to_fill(room()) : nullptr) {
      // If this fails, it is not tried again before its next call.
      shelf->is_hot = false;
      const Standby& kind = shelf->kind;
      protocol::control::Restore request = kind.request();
      request.paging = protocol::control::Paging::kForCall;
      request.paused = !kind.is_built_in;
      std::unique_ptr<Vmm> vmm = assign(std::move(blank_), kind.vcpus, kind.memory_bytes);
      vmm->send(std::move(request));
      shelf->vmms.push_back(std::move(vmm));
      shelf->is_hot = true;
    }
    if (!blank_ && pool_.depth() > 0) {
      blank_ = start_blank();
    }
  } catch (const base::Error& error) {
    log_warning(fmt::format("cannot ready a VM: {}", error.what()));
  }
}

/// A VM that is larger than the whole budget may still run alone.
bool Launcher::has_room(std::uint64_t memory_bytes) const {
  return memory_in_use_ == 0 || memory_in_use_ + memory_bytes <= memory_budget_;
}

Task<> Launcher::wait_for_room(std::uint64_t memory_bytes, Clock::time_point give_up) {
  if (waiting_.empty() && has_room(memory_bytes)) {
    co_return;
  }
  if (waiting_.size() >= kMaxWaiting) {
    base::fail(base::ErrorKind::kBusy, "the host is full, and {} calls are waiting. Try again",
               kMaxWaiting);
  }
  const auto place = waiting_.emplace(waiting_.end());
  const base::ScopeExit leave([this, place] {
    waiting_.erase(place);
    wake_first();
  });
  while (place != waiting_.begin() || !has_room(memory_bytes)) {
    if (Clock::now() >= give_up) {
      base::fail(base::ErrorKind::kBusy, "the host had no room for a VM for {} s. Try again",
                 max_wait_.count());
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

void Launcher::Retire::give_back() {
  launcher->memory_in_use_ -= std::exchange(memory_bytes, 0);
  launcher->wake_first();
}

Task<> Launcher::reap(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes) {
  {
    const base::ScopeExit give_back([&] { Retire{this, memory_bytes}.give_back(); });
    co_await vmm->kill();
  }
  vmm.reset();
  restock();
}

}  // namespace mayfly::agent
