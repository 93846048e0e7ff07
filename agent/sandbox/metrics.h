// What a sandbox uses, as the host measures it. Nothing here asks a guest.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "agent/sandbox/sandbox.h"

namespace mayfly::agent {

struct SandboxMetrics {
  /// Of all the VMMs that it has had.
  std::chrono::nanoseconds cpu_time{};
  /// Zero unless it runs.
  std::uint64_t memory_bytes = 0;
  /// Of its spill file and its layers, shared or not, without those of the built-in template.
  std::uint64_t disk_bytes = 0;
  /// Through the gateway.
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
};

/// A sandbox in a list of metrics. Its size is bounded, whatever the sandbox's metadata holds.
struct MeasuredSandbox {
  static constexpr std::size_t kMaxLabelBytes = 200;

  std::string id;
  std::string tenant;
  std::string template_name;
  SandboxStatus status{};
  /// The start of its metadata, as NAME=VALUE,NAME=VALUE.
  std::string labels;
  SandboxMetrics metrics;
};

/// As of the time when the record was stored.
SandboxMetrics metrics_in(const SandboxRecord& record);

SandboxMetrics measure_sandbox(const Sandbox& sandbox);

using MeasuredBatch = std::function<Task<>(std::vector<MeasuredSandbox>)>;

/// Takes their memory as last measured. Measures a few at a time, and lets the loop go on in
/// between. It leaves out those that are deleted meanwhile. The work off the loop waits only for
/// the same `tenant`'s.
Task<> measure_sandboxes(std::vector<SandboxRef> sandboxes, std::string tenant,
                         MeasuredBatch deliver);

}  // namespace mayfly::agent
