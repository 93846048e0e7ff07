#include "agent/launcher/launcher.h"

#include "agent/log.h"
#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {

Launcher::Launcher(VmmProgram program, std::uint64_t memory_budget, std::chrono::seconds max_wait,
                   TaskGroup& background)
    : program_(std::move(program)),
      memory_budget_(memory_budget),
      max_wait_(max_wait),
      background_(background) {
  std::string held_by;
  for (const auto& [name, is_on, detail] : find_protections(program_)) {
    if (is_on) {
      held_by += held_by.empty() ? name : ", " + name;
    } else {
      log_info(fmt::format("no {}: {}", name, detail));
    }
  }
  try {
    held_by += fmt::format(", cgroup limits ({})", cgroups_.emplace().controllers());
  } catch (const base::Error& error) {
    log_info(fmt::format("no cgroup limits: {}", error.what()));
  }
  log_info("VMMs run with " + held_by);
}

std::unique_ptr<Vmm> Launcher::start_blank() {
  return std::make_unique<Vmm>(program_, cgroups_ ? cgroups_->take() : nullptr);
}

Task<Launcher::Handle> Launcher::launch(std::uint32_t vcpus, std::uint64_t memory_bytes,
                                        Clock::time_point asked_at) {
  if (!waiting_.empty() || !has_room(memory_bytes)) {
    co_await wait_for_room(memory_bytes, asked_at + max_wait_);
  }
  const Clock::time_point now = Clock::now();
  auto vmm = std::move(blank_);
  if (!vmm || vmm->has_ended()) {
    vmm = start_blank();
  }
  vmm->assign(vcpus, memory_bytes, now);
  co_return adopt(std::move(vmm), memory_bytes);
}

Launcher::Handle Launcher::adopt(std::unique_ptr<Vmm> vmm, std::uint64_t memory_bytes) {
  memory_in_use_ += memory_bytes;
  return {vmm.release(), Retire{this, memory_bytes}};
}

/// A VM that is larger than the whole budget may still run alone.
bool Launcher::has_room(std::uint64_t memory_bytes) const {
  return memory_in_use_ == 0 || memory_in_use_ + memory_bytes <= memory_budget_;
}

Task<> Launcher::wait_for_room(std::uint64_t memory_bytes, Clock::time_point give_up) {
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
  const base::ScopeExit give_back([&] { Retire{this, memory_bytes}.give_back(); });
  co_await vmm->kill();
  if (cgroups_ && vmm->is_adopted()) {
    cgroups_->remove_abandoned();
  } else if (cgroups_) {
    cgroups_->give_back(vmm->release_cgroup());
  }
  if (!blank_) {
    blank_ = start_blank();
  }
}

}  // namespace mayfly::agent
