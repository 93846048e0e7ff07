// Runs each VMM as a jailed mayfly-vmm process, in a cgroup of its own if the host allows that.
//
// Starting a process and writing a cgroup's files both wait for locks that the whole host shares,
// so a thread of the spawner's does them. A VMM dies with that thread, until it is told to Outlive.
#pragma once

#include <optional>
#include <vector>

#include "agent/async/worker.h"
#include "agent/runtime/cgroups.h"
#include "agent/runtime/empty_networks.h"
#include "agent/runtime/spawner.h"
#include "base/process.h"

namespace mayfly::agent {

struct VmmProgram {
  Path path = install_folder() / "bin/mayfly-vmm";
  bool jailed = true;

  /// `console` also takes the VMM's own complaints. `cgroup` may be -1.
  base::Command command(const base::Fd& control, const base::Fd& console, int cgroup) const;
};

struct Protection {
  std::string name;
  bool is_on = false;
  std::string detail;
};

/// Starts a blank VMM and looks at it through /proc. Blocks, and throws if the VMM cannot start.
std::vector<Protection> find_protections(const VmmProgram& program);

class ProcessSpawner : public Spawner {
 public:
  /// Logs the protections that VMMs get. Throws if this host cannot confine one as `program` asks.
  explicit ProcessSpawner(VmmProgram program);

  std::unique_ptr<VmmProcess> spawn() override;
  std::unique_ptr<VmmProcess> adopt(pid_t id, base::Fd control) override;
  std::size_t running() const override { return running_; }
  NetworkFactory network_factory() override { return namespace_factory(); }
  HostMemory host_memory() const override { return read_host_memory(memory_limit_); }
  Path program() const override { return program_.path; }
  Path initrd() const override { return share_folder() / "guest/initrd"; }
  Path catalog_folder() const override { return share_folder() / "templates"; }
  std::size_t cpu_count() const override;
  std::string cpu_features() const override;

 private:
  class LinuxProcess;

  base::Process start(const base::Fd& control, const base::Fd& console, const Cgroup* cgroup,
                      const std::optional<EmptyNetworks::Loan>& network) const;

  VmmProgram program_;
  std::size_t running_ = 0;
  /// Only the thread changes the tree and its cgroups.
  std::optional<CgroupTree> cgroups_;
  std::uint64_t memory_limit_ = UINT64_MAX;
  /// A start copies every descriptor up to the highest that it passes on. So it passes on these
  /// two, which get low numbers by being opened early, and are blank between starts.
  base::Fd low_control_ = base::make_event();
  base::Fd low_console_ = base::make_event();
  base::Fd blank_ = base::make_event();
  /// Only the thread uses it. Its descriptors are passed on too.
  EmptyNetworks networks_;
  Worker thread_;
};

}  // namespace mayfly::agent
