// What the machine under the agent can do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/config/config.h"

namespace mayfly::agent {

struct KvmProbe {
  bool cpu_has_virtualisation = false;
  /// The errno of opening /dev/kvm, or zero.
  int open_error = 0;
};

KvmProbe probe_kvm();

/// Why Linux guests cannot run on /dev/kvm, or nothing if they can.
std::optional<std::string> kvm_obstacle(KvmProbe probe = probe_kvm());

/// Never kAuto. Throws if KVM was asked for and will not do, or if the machine has it and only a
/// permission is missing: its user expects hardware isolation, which the emulated host lacks.
Accel choose_accel(Accel wanted, KvmProbe probe = probe_kvm());

std::uint64_t host_memory_bytes();

/// The CPU's model and features, on which a snapshot depends.
std::string cpu_identity();

/// Allows this process as many descriptors as its hard limit does, and returns that number. Call
/// it before any thread is started.
std::uint64_t raise_descriptor_limit();

}  // namespace mayfly::agent
