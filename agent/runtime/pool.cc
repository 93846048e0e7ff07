#include "agent/runtime/pool.h"

#include <algorithm>

#include "agent/async/log.h"

namespace mayfly::agent {
namespace {

/// Lets the request that took a VM send it its work, before the loop turns to the next VM.
constexpr std::chrono::microseconds kTimeToHandOver{250};

const std::string& pool_key(const VmSource& source) {
  const auto* baked = std::get_if<BakedTemplate>(&source);
  return baked != nullptr ? baked->files->digest : std::get<LayerStack>(source).state->name();
}

bool is_known_as(const VmSource& source, const std::string& key) {
  const auto* stack = std::get_if<LayerStack>(&source);
  return pool_key(source) == key ||
         (stack != nullptr && is_built_in(source) && stack->digest == key);
}

}  // namespace

std::size_t Pool::size() const {
  std::size_t count = 0;
  for (const Entry& entry : entries_) {
    count += entry.vms.size();
  }
  return count;
}

PooledVm Pool::take_vm(const VmSpec& spec, const VmSource& source, Use use) {
  // A pooled VM must not overtake those that wait for memory.
  if (depth_ == 0 || admission_.is_short()) {
    return {};
  }
  if (has_several_cpus()) {
    schedule_refill();
  } else if (use == Use::kSandbox) {
    // After a call the pool is refilled once the VM has gone, but this VM may stay for days.
    refill_at_ = Clock::now() + kRefillDelay;
    wake_by(refill_at_);
  }
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& each) {
    return each.use == use && pool_key(each.source) == pool_key(source);
  });
  if (entry == entries_.end()) {
    add_entry({spec, source, use, Clock::now(), is_built_in(source)});
    return {};
  }
  entries_.splice(entries_.begin(), entries_, entry);
  entry->used_at = Clock::now();
  const bool was_hot = std::exchange(entry->is_hot, true);
  PooledVm vm = take_living_vm(*entry);
  if (was_hot && has_several_cpus() && !(vm.vmm && vm.vmm->has_spoken())) {
    note_miss(*entry);
  }
  return vm;
}

void Pool::add_entry(Entry entry) {
  if (entries_.size() == kMaxSources) {
    // A run of snapshots that are each used once must not push out those that are in demand.
    const auto cold = std::ranges::find(entries_.rbegin(), entries_.rend(), false, &Entry::is_hot);
    remove_entry(std::prev(cold != entries_.rend() ? cold.base() : entries_.end()));
  }
  wake_by(entry.used_at + kHotFor);
  entries_.push_front(std::move(entry));
}

Pool::Entries::iterator Pool::remove_entry(Entries::iterator entry) {
  trim(*entry, 0);
  return entries_.erase(entry);
}

PooledVm Pool::take_living_vm(Entry& entry) {
  while (!entry.vms.empty()) {
    PooledVm vm = std::move(entry.vms.front());
    entry.vms.pop_front();
    if (!vm.vmm->has_ended()) {
      vm.vmm->start_clock(Clock::now());
      return vm;
    }
    retire(std::move(vm.vmm));
  }
  return {};
}

/// A request had to wait for a restore, so they come faster than this many VMs are replaced.
void Pool::note_miss(Entry& entry) {
  entry.extra = std::min(entry.extra + 1, spawner_.cpu_count());
  entry.extra_until = Clock::now() + kExtraFor;
  wake_by(entry.extra_until);
}

void Pool::trim(Entry& entry, std::size_t count) {
  for (; entry.vms.size() > count; entry.vms.pop_back()) {
    retire(std::move(entry.vms.back().vmm));
  }
}

std::unique_ptr<Vmm> Pool::take_process(const VmSpec& spec, bool may_be_spare) {
  const Clock::time_point now = Clock::now();
  if (may_be_spare && spare_ && has_several_cpus()) {
    schedule_refill();
  }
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

void Pool::schedule_refill() {
  refill_at_ = std::min(refill_at_, Clock::now() + kTimeToHandOver);
  wake_by(refill_at_);
}

/// A failure is only logged: the next request will meet it too, and can report it.
void Pool::refill() {
  try {
    for (Entry& entry : entries_) {
      while (entry.is_hot && entry.vms.size() < depth_ + entry.extra &&
             admission_.has_room_for_pool()) {
        // If this fails, it is not tried again before the source's next use.
        entry.is_hot = false;
        entry.vms.push_back(restore_ahead(entry));
        entry.is_hot = true;
      }
    }
    if (!spare_ && depth_ > 0) {
      spare_ = std::make_unique<Vmm>(spawner_.spawn());
    }
  } catch (const base::Error& error) {
    log_warning(fmt::format("cannot ready a VM: {}", error.what()));
  }
  refill_at_ = kNever;
}

PooledVm Pool::restore_ahead(const Entry& entry) {
  using protocol::control::Paging;
  const bool is_for_sandbox = entry.use == Use::kSandbox;
  PooledVm vm{.is_paused = !is_built_in(entry.source)};
  if (is_for_sandbox) {
    vm.private_layer = files_.take_scratch();
  }
  auto request = restore_request(
      entry.source, is_for_sandbox ? vm.private_layer.duplicate() : files_.take_scratch());
  // An idle sandbox would hold its copy of a call's pages for as long as it runs.
  request.paging = is_for_sandbox ? Paging::kForWake : Paging::kForCall;
  request.track_writes = is_for_sandbox;
  request.taps_on_demand = true;
  request.paused = vm.is_paused;
  if (const auto* stack = std::get_if<LayerStack>(&entry.source); stack && is_for_sandbox) {
    request.working_set = rehearsed_pages(*stack, /*with_reads=*/true);
  }
  vm.vmm = take_process(entry.spec);
  vm.vmm->charge(admission_.reserve_for_pool());
  vm.vmm->send(std::move(request));
  return vm;
}

void Pool::shrink() {
  for (Entry& entry : entries_) {
    trim(entry, 0);
  }
}

void Pool::forget(const std::string& key) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = is_known_as(entry->source, key) ? remove_entry(entry) : std::next(entry);
  }
}

Task<> Pool::maintain() {
  while (true) {
    co_await wake_.passed();
    wake_.clear();
    wake_at_ = kNever;
    expire();
    if (refill_at_ <= Clock::now()) {
      refill();
    }
    wake_by(refill_at_);
  }
}

/// Also sees to it that maintain() wakes for whatever expires next.
void Pool::expire() {
  const Clock::time_point now = Clock::now();
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const Clock::time_point cold_at =
        is_built_in(entry->source) ? kNever : entry->used_at + kHotFor;
    if (cold_at <= now) {
      entry = remove_entry(entry);
      continue;
    }
    if (entry->extra_until <= now) {
      entry->extra /= 2;
      entry->extra_until = entry->extra > 0 ? now + kExtraFor : kNever;
      trim(*entry, depth_ + entry->extra);
    }
    wake_by(std::min(cold_at, entry->extra_until));
    ++entry;
  }
}

void Pool::wake_by(Clock::time_point time) {
  if (time < wake_at_) {
    wake_at_ = time;
    wake_.set(time - Clock::now());
  }
}

}  // namespace mayfly::agent
