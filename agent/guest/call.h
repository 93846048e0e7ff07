// One call: what a front door asks for, and what it is told.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "agent/gateway/denials.h"
#include "agent/gateway/network_options.h"
#include "protocol/control.h"
#include "protocol/guest.h"

namespace mayfly::agent {

struct Call {
  std::string template_name;
  /// If this is set, the template is ignored.
  std::optional<std::string> from_snapshot;
  std::string code;
  protocol::guest::Run run;
  NetworkOptions network;
  /// Boots the template's image instead of restoring its snapshot, for comparison.
  bool cold_boot = false;
  /// If false, the call takes no VM or process that was started ahead, also for comparison.
  bool uses_pool = true;
  bool wants_counters = false;
  bool wants_artifacts = true;
};

/// Where a call's time went. The durations follow one another.
struct Timings {
  /// Waiting for the template, and for room on the host.
  std::chrono::nanoseconds queue{};
  /// From starting the VMM's process until it says that the vCPUs run.
  std::chrono::nanoseconds start{};
  /// From then until the code has ended.
  std::chrono::nanoseconds run{};
  std::chrono::nanoseconds artifacts{};
  /// The VMM's own account of its share of `start`.
  std::vector<protocol::control::Phase> phases;
  /// Whether the VM had been restored before the call came.
  bool pooled = false;

  /// Counted over the whole life of the VMM.
  struct Counters {
    std::uint64_t page_faults = 0;
    std::uint64_t vm_exits = 0;
  };
  std::optional<Counters> counters;
};

struct Status {
  std::string line;
};

struct Outcome {
  int exit_code = 0;
  bool timed_out = false;
  /// Whether results or artifacts were left out, or were still being written. A line on stderr says
  /// which.
  bool truncated = false;
  /// The exception that ended a cell.
  std::string error;
  /// What the sandbox was refused while the code ran.
  std::vector<gateway::Denial> denied;
  Timings timings;
};

/// A File's path has been checked, and its content is the Data that follows. Outcome comes last.
using Event =
    std::variant<Status, protocol::guest::Stdout, protocol::guest::Stderr, protocol::guest::Result,
                 protocol::guest::File, protocol::guest::Data, Outcome>;

}  // namespace mayfly::agent
