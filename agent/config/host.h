// What the machine under the agent can do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/config/config.h"

namespace mayfly::agent {

/// Why Linux guests cannot run on /dev/kvm, or nothing if they can.
std::optional<std::string> kvm_obstacle();

/// Never kAuto. Throws if KVM was asked for and will not do.
Accel choose_accel(Accel wanted);

std::uint64_t host_memory_bytes();

/// The CPU's model and features, on which a snapshot depends.
std::string cpu_identity();

}  // namespace mayfly::agent
