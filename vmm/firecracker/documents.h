// The JSON that the adapter writes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "vmm/firecracker/config.h"

namespace mayfly::vmm::firecracker {

enum class State : std::uint8_t { kNotStarted, kRunning, kPaused };

std::string describe_fault(std::string_view message);
std::string describe_instance(std::string_view id, State state);
std::string describe_version();
std::string describe_machine(const Config& config);

/// In the form of a config file.
std::string describe_config(const Config& config);

/// Counts by group and name, as in "exits.mmio".
std::string describe_metrics(const MetricsConfig& config, std::string_view id,
                             const std::map<std::string, std::uint64_t>& counts);

/// What the adapter keeps in a snapshot's state, beside what the core does.
struct SnapshotNote {
  Config config;
  /// Where the memory's layers were written, oldest first, as absolute paths.
  std::vector<std::string> memory_paths;
};

std::string write_note(const SnapshotNote& note);
SnapshotNote read_note(std::string_view bytes);

}  // namespace mayfly::vmm::firecracker
