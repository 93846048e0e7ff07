// The one way from a VmSpec to a running VM, for calls, sandboxes, builds and bakes alike.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "agent/runtime/monitor.h"
#include "agent/runtime/pool.h"
#include "agent/runtime/pressure.h"
#include "agent/runtime/vm.h"

namespace mayfly::agent {

class Runtime {
 public:
  using Survivors = std::map<std::string, std::unique_ptr<Vmm>>;

  Runtime(const Config& config, Spawner& spawner, Files& files, TaskGroup& background);

  /// Waits for admission, and throws kBusy if the host has no room in time.
  ///
  /// A persistent VM is running when this returns, and the runtime supervises it until it ends. If
  /// its start fails, nothing of it is left running. Any other VM is still starting, and the caller
  /// uses it inside Vm::supervise().
  Task<std::shared_ptr<Vm>> start(VmOptions options);

  /// The VMMs that an earlier agent left running, by run. Those not among `runs` are killed.
  Task<Survivors> find_survivors(const std::set<std::string>& runs);

  /// Takes over a survivor, even beyond the memory budget. `chain` is what is on record for it. The
  /// VM is paused when this returns, or has ended if it could not be adopted.
  Task<std::shared_ptr<Vm>> adopt(VmOptions options, SnapshotChain chain,
                                  std::unique_ptr<Vmm> survivor);

  /// Measures the VMs and keeps them within their budget. Must run for as long as there are any.
  Task<> watch_memory() { return monitor_.run(); }

  const Spawner& spawner() const { return spawner_; }
  const Admission& admission() const { return admission_; }
  const Pressure& pressure() const { return pressure_; }
  Pool& pool() { return pool_; }
  Networks& networks() { return networks_; }

 private:
  friend class Vm;

  const Config& config_;
  Spawner& spawner_;
  Files& files_;
  TaskGroup& background_;
  Networks networks_;
  Admission admission_;
  Pool pool_;
  Pressure pressure_{admission_, pool_, background_};
  Monitor monitor_{spawner_, admission_, pressure_, config_.accel == Accel::kEmulated};
};

}  // namespace mayfly::agent
