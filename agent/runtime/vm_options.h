// What a caller tells the runtime about the VM that it wants.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "agent/gateway/gateway.h"
#include "agent/runtime/quotas.h"
#include "agent/runtime/vm_source.h"

namespace mayfly::agent {

enum class Saving : std::uint8_t {
  /// The VM is thrown away, so nothing tracks its writes. It gets its network only when it sends
  /// its first packet, which most code never does.
  kNever,
  /// Vm::save_to() saves it, and it does not run again. It has no network.
  kOnce,
  /// It starts from a LayerStack, adds a layer with each Vm::save(), and outlives the agent.
  kPersistent,
};

struct VmOptions {
  VmSpec spec;
  VmSource source;
  Saving saving = Saving::kNever;
  /// Whether it may take what was started ahead: a restored VM if it is never saved, or else a
  /// spare VMM process.
  bool uses_pool = true;
  protocol::control::Paging paging = protocol::control::Paging::kForWake;
  /// Takes the guest's writes, unless the VM is persistent. The default is a scratch_layer().
  base::Fd private_layer;
  /// The wait for admission is limited from this time, or else from when it begins.
  std::optional<Clock::time_point> asked_at;

  // The VM drops these two as soon as it stops running.

  /// The VM's memory in its tenant's quota.
  Quotas::Share quota;
  /// Serves the guest's network. Without one, the VM is unplugged.
  std::shared_ptr<gateway::Gateway> gateway;

  // For a persistent VM.

  std::string sandbox_id;
  /// Whose storage its saves count against.
  std::string tenant;
  /// What the console held when the VM was saved.
  std::string earlier_console;
};

}  // namespace mayfly::agent
