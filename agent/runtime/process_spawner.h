// Runs each VMM as a jailed mayfly-vmm process, in a cgroup of its own if the host allows that.
#pragma once

#include <optional>

#include "agent/runtime/cgroups.h"
#include "agent/runtime/protections.h"
#include "agent/runtime/spawner.h"

namespace mayfly::agent {

class ProcessSpawner : public Spawner {
 public:
  /// Logs the protections that VMMs get. Throws if this host cannot confine one as `program` asks.
  explicit ProcessSpawner(VmmProgram program);

  std::unique_ptr<VmmProcess> spawn() override;
  std::unique_ptr<VmmProcess> adopt(pid_t id, base::Fd control) override;
  NetworkFactory network_factory() override { return namespace_factory(); }
  Path program() const override { return program_.path; }
  Path initrd() const override { return share_folder() / "guest/initrd"; }
  Path catalog_folder() const override { return share_folder() / "templates"; }
  std::string cpu_features() const override;

 private:
  VmmProgram program_;
  std::optional<CgroupTree> cgroups_;
};

}  // namespace mayfly::agent
