// Keeps the slow parts of a VM's life off a request's path. It restores VMs ahead of calls and of
// new sandboxes, keeps one spare VMM process, and reaps VMMs in the background.
//
// A pooled VM is taken once and has never been woken: it gets its entropy, its name and its network
// from whoever takes it. Until then it ends with the agent, and has no file with a name. The pool
// uses only memory that nobody else wants.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <string>

#include "agent/async/task_group.h"
#include "agent/runtime/admission.h"
#include "agent/runtime/vm_source.h"
#include "agent/runtime/vmm.h"

namespace mayfly::agent {

/// The answer to its Restore has yet to be read.
struct PooledVm {
  std::unique_ptr<Vmm> vmm;
  /// Only a built-in template is trusted to run while it waits.
  bool is_paused = false;
  /// A sandbox's VM has this, so that the file can be given a name.
  base::Fd private_layer;
};

class Pool {
 public:
  /// A tenant's snapshot is hot from its second use within this time, until so long after its last.
  /// A built-in template is hot from its first use on.
  static constexpr std::chrono::seconds kHotFor{60};
  static constexpr std::size_t kMaxSources = 32;
  /// With one CPU, a VM that was restored at once would slow a new sandbox's first commands.
  static constexpr std::chrono::seconds kRefillDelay{1};
  /// The VMs that demand has added are halved after this long without a request that had to wait.
  static constexpr std::chrono::seconds kExtraFor{10};

  /// A sandbox's VM tracks its writes, so the two kinds are pooled apart.
  enum class Use : std::uint8_t { kCall, kSandbox };

  /// Keeps `depth` VMs for each hot source and use. With several CPUs, demand can add as many VMs
  /// as there are CPUs.
  Pool(Spawner& spawner, Admission& admission, std::size_t depth, Files& files,
       TaskGroup& background)
      : spawner_(spawner),
        admission_(admission),
        depth_(depth),
        files_(files),
        background_(background) {}

  /// The number of pooled VMs.
  std::size_t size() const;
  /// The same, plus the spare process.
  std::size_t idle_vmms() const { return size() + (spare_ ? 1 : 0); }

  /// Counts as a use of `source`. The result has no VMM if the pool has no VM for it.
  PooledVm take_vm(const VmSpec& spec, const VmSource& source, Use use);

  /// A VMM that has no VM yet, with the limits for one of this size.
  std::unique_ptr<Vmm> take_process(const VmSpec& spec, bool may_be_spare = true);

  /// Kills the VMM, and then refills the pool.
  void retire(std::unique_ptr<Vmm> vmm);

  /// Retires all its VMs. They are made again when there is room.
  void shrink();

  /// `key` is a built-in template's digest, or the name of a LayerStack's state file. Unlike the
  /// digest of a tenant's LayerStack, that name is not something that a VMM can choose.
  void forget(const std::string& key);

  /// Refills the pool, and drops what is no longer in demand. Must run for as long as it is in use.
  Task<> maintain();

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  struct Entry {
    VmSpec spec;
    VmSource source;
    Use use{};
    Clock::time_point used_at;
    bool is_hot = false;
    std::deque<PooledVm> vms;
    /// How many VMs it keeps beyond the pool's depth, and until when.
    std::size_t extra = 0;
    Clock::time_point extra_until = kNever;
  };
  using Entries = std::list<Entry>;

  bool has_several_cpus() const { return spawner_.cpu_count() > 1; }
  void add_entry(Entry entry);
  Entries::iterator remove_entry(Entries::iterator entry);
  PooledVm take_living_vm(Entry& entry);
  void note_miss(Entry& entry);
  void trim(Entry& entry, std::size_t count);

  void schedule_refill();
  void refill();
  PooledVm restore_ahead(const Entry& entry);
  void expire();
  void wake_by(Clock::time_point time);
  Task<> reap(std::unique_ptr<Vmm> vmm);

  Spawner& spawner_;
  Admission& admission_;
  std::size_t depth_;
  Files& files_;
  TaskGroup& background_;
  /// Started ahead, so that the next VM does not wait for a process and its jail.
  std::unique_ptr<Vmm> spare_;
  /// Most recently used first.
  Entries entries_;
  Clock::time_point refill_at_ = kNever;
  /// When maintain() next looks for work.
  Clock::time_point wake_at_ = kNever;
  Deadline wake_;
};

}  // namespace mayfly::agent
