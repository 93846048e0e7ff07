#include "agent/runtime/pool.h"

#include <algorithm>

#include "agent/async/log.h"

namespace mayfly::agent {

std::size_t Pool::size() const {
  std::size_t count = 0;
  for (const Entry& entry : entries_) {
    count += entry.vmms.size();
  }
  return count;
}

std::unique_ptr<Vmm> Pool::take_vm(const VmSpec& spec, const VmSource& source) {
  // A pooled VM must not overtake those that wait for memory.
  if (depth_ == 0 || admission_.is_short()) {
    return nullptr;
  }
  const auto* built_in = std::get_if<BakedTemplate>(&source);
  const std::string& key =
      built_in != nullptr ? built_in->files->digest : std::get<LayerStack>(source).state->name();
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) {
    if (entries_.size() == kMaxSources) {
      forget(entries_.back().key);
    }
    entries_.push_front({key, spec, source, Clock::now(), built_in != nullptr});
    added_.notify();
    return nullptr;
  }
  entries_.splice(entries_.begin(), entries_, entry);
  entry->used_at = Clock::now();
  entry->is_hot = true;
  while (!entry->vmms.empty()) {
    std::unique_ptr<Vmm> vmm = std::move(entry->vmms.front());
    entry->vmms.pop_front();
    if (!vmm->has_ended()) {
      vmm->start_clock(Clock::now());
      return vmm;
    }
    retire(std::move(vmm));
  }
  return nullptr;
}

std::unique_ptr<Vmm> Pool::take_process(const VmSpec& spec, bool may_be_spare) {
  const Clock::time_point now = Clock::now();
  std::unique_ptr<Vmm> vmm = may_be_spare ? std::move(spare_) : nullptr;
  if (!vmm || vmm->has_ended()) {
    vmm = std::make_unique<Vmm>(spawner_.spawn());
  }
  vmm->start_clock(now);
  vmm->process().set_limits(spec.vcpus, spec.memory_bytes);
  return vmm;
}

void Pool::retire(std::unique_ptr<Vmm> vmm) { background_.start(reap(std::move(vmm))); }

Task<> Pool::reap(std::unique_ptr<Vmm> vmm) {
  co_await vmm->kill();
  vmm.reset();
  refill();
}

bool Pool::has_room_for_more(const Entry& entry) const {
  return entry.vmms.size() < depth_ && admission_.has_room_for_pool();
}

/// A failure is only logged: the next call will meet it too, and can report it.
void Pool::refill() {
  try {
    for (Entry& entry : entries_) {
      while (entry.is_hot && has_room_for_more(entry)) {
        // If this fails, it is not tried again before the source's next call.
        entry.is_hot = false;
        auto request = restore_request(entry.source, scratch_layer(scratch_folder_));
        request.paging = protocol::control::Paging::kForCall;
        request.track_writes = false;
        request.taps_on_demand = true;
        request.paused = !entry.is_built_in();
        std::unique_ptr<Vmm> vmm = take_process(entry.spec);
        vmm->charge(admission_.reserve_for_pool());
        vmm->send(std::move(request));
        entry.vmms.push_back(std::move(vmm));
        entry.is_hot = true;
      }
    }
    if (!spare_ && depth_ > 0) {
      spare_ = std::make_unique<Vmm>(spawner_.spawn());
    }
  } catch (const base::Error& error) {
    log_warning(fmt::format("cannot ready a VM: {}", error.what()));
  }
}

void Pool::shrink() {
  for (Entry& entry : entries_) {
    for (; !entry.vmms.empty(); entry.vmms.pop_back()) {
      retire(std::move(entry.vmms.back()));
    }
  }
}

void Pool::forget(const std::string& key) {
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry != entries_.end()) {
    for (std::unique_ptr<Vmm>& vmm : entry->vmms) {
      retire(std::move(vmm));
    }
    entries_.erase(entry);
  }
}

Task<> Pool::forget_cold_sources() {
  while (true) {
    const auto coldest =
        std::find_if_not(entries_.rbegin(), entries_.rend(), std::mem_fn(&Entry::is_built_in));
    if (coldest == entries_.rend()) {
      co_await added_.wait();
    } else if (const auto left = coldest->used_at + kHotFor - Clock::now(); left.count() > 0) {
      co_await sleep_for(left);
    } else {
      forget(coldest->key);
    }
  }
}

}  // namespace mayfly::agent
