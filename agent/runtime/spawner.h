// All that the runtime needs from the machine: VMM processes, network namespaces and the
// installed files. ProcessSpawner is the real one, and the tests have one that starts no VM.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "agent/async/task.h"
#include "agent/runtime/memory_use.h"
#include "agent/runtime/networks.h"
#include "agent/store/folders.h"
#include "base/fd.h"

namespace mayfly::agent {

/// The destructor kills the process and waits for it, unless it has been detached.
class VmmProcess {
 public:
  static constexpr unsigned kFullWeight = 100;

  virtual ~VmmProcess() = default;

  /// Returns once the process has started and has the limits that it was given, or throws why not.
  /// Its control socket takes requests before that.
  virtual Task<> until_ready() { co_return; }

  /// Both are zero until it has started.
  virtual pid_t id() const = 0;
  virtual std::chrono::nanoseconds cpu_time() const = 0;
  /// See memory_of_vmm().
  virtual std::uint64_t memory_bytes() const = 0;

  /// Its /proc/PID/pagemap.
  virtual base::Fd open_page_map() const = 0;

  /// Allows it the CPU and the memory that a VM of this size can need.
  virtual void set_limits(std::uint32_t vcpus, std::uint64_t memory_bytes) = 0;
  /// Its part of the CPUs and the disks while they are contended, from 1 to kFullWeight.
  virtual void set_weight(unsigned weight) = 0;

  /// Returns the exit status once the process has ended. It may be called again.
  virtual Task<int> kill() = 0;

  /// Leaves the process running, for the next agent.
  virtual void detach() = 0;

  /// The socket for protocol/control.h, and the pipe that carries the guest's console.
  base::Fd control;
  base::Fd console;
  /// Whether an earlier agent started it. Its exit status is then unknown.
  bool is_adopted = false;
};

/// Must outlive the processes that it returns.
class Spawner {
 public:
  virtual ~Spawner() = default;

  /// Begins to start a blank VMM, which waits for a Boot or a Restore.
  virtual std::unique_ptr<VmmProcess> spawn() = 0;

  /// Takes over the VMM that an earlier agent started. Returns null if `id` is not one.
  virtual std::unique_ptr<VmmProcess> adopt(pid_t id, base::Fd control) = 0;

  /// How many of the processes that those two returned have yet to be seen to end.
  virtual std::size_t running() const = 0;

  virtual NetworkFactory network_factory() = 0;
  /// How many CPUs the agent and its VMMs may run on.
  virtual std::size_t cpu_count() const = 0;
  virtual HostMemory host_memory() const = 0;

  /// The VMM's program, and the initrd that holds mayfly-guest. A baked template depends on both.
  virtual Path program() const = 0;
  virtual Path initrd() const = 0;
  /// Holds the definitions of the built-in templates.
  virtual Path catalog_folder() const = 0;

  /// The features that the VMM offers a guest, as words with space between them.
  virtual std::string cpu_features() const = 0;
};

}  // namespace mayfly::agent
