// Keeps the slow parts of a VM's life off a call's path. It restores VMs ahead of calls, keeps one
// spare VMM process, and reaps VMMs in the background.
//
// A pooled VM serves one call and has never been woken: it gets its entropy, its name and its
// network from the call that takes it. The pool uses only memory that nobody else wants.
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

class Pool {
 public:
  /// A tenant's snapshot is hot from its second call within this time, until so long after its
  /// last. A built-in template is hot from its first call on.
  static constexpr std::chrono::seconds kHotFor{60};
  static constexpr std::size_t kMaxSources = 32;

  /// Keeps up to `depth` VMs for each hot source.
  Pool(Spawner& spawner, Admission& admission, std::size_t depth, Path scratch_folder,
       TaskGroup& background)
      : spawner_(spawner),
        admission_(admission),
        depth_(depth),
        scratch_folder_(std::move(scratch_folder)),
        background_(background) {}

  /// The number of pooled VMs.
  std::size_t size() const;
  /// The same, plus the spare process.
  std::size_t idle_vmms() const { return size() + (spare_ ? 1 : 0); }

  /// Counts as a call on `source`, and returns null if no VM is ready. The answer to the VM's
  /// Restore has yet to be read. A VM from a LayerStack is paused, because only a built-in template
  /// is trusted to run while it waits.
  std::unique_ptr<Vmm> take_vm(const VmSpec& spec, const VmSource& source);

  /// A VMM that has no VM yet, with the limits for one of this size.
  std::unique_ptr<Vmm> take_process(const VmSpec& spec, bool may_be_spare = true);

  /// Kills the VMM, and then refills the pool.
  void retire(std::unique_ptr<Vmm> vmm);

  /// Retires all its VMs. They are made again when there is room.
  void shrink();

  /// `key` is a built-in template's digest, or else the name of a LayerStack's state file. Unlike a
  /// LayerStack's digest, that name is not something that a VMM can choose.
  void forget(const std::string& key);

  /// Must run for as long as the pool is in use.
  Task<> forget_cold_sources();

 private:
  struct Entry {
    std::string key;
    VmSpec spec;
    VmSource source;
    Clock::time_point used_at;
    bool is_hot = false;
    std::deque<std::unique_ptr<Vmm>> vmms;

    bool is_built_in() const { return std::holds_alternative<BakedTemplate>(source); }
  };

  bool has_room_for_more(const Entry& entry) const;
  void refill();
  Task<> reap(std::unique_ptr<Vmm> vmm);

  Spawner& spawner_;
  Admission& admission_;
  std::size_t depth_;
  Path scratch_folder_;
  TaskGroup& background_;
  /// Started between calls, so that the next does not wait for a process and its jail.
  std::unique_ptr<Vmm> spare_;
  /// Most recently used first.
  std::list<Entry> entries_;
  Signal added_;
};

}  // namespace mayfly::agent
