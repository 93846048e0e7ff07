// Firecracker's routes: what a request asks for, and whether the VM's state allows it. This only
// decides. An Instance does the work.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "vmm/firecracker/config.h"
#include "vmm/firecracker/documents.h"
#include "vmm/firecracker/http.h"

namespace mayfly::vmm::firecracker {

struct Status {
  std::string id = "anonymous-instance";
  State state = State::kNotStarted;
  Config config;
};

/// There is nothing to do but reply.
struct Answer {
  std::string json;
};

struct Start {};
struct Pause {};
struct Resume {};
struct FlushMetrics {};

struct ReplaceDrive {
  std::size_t index = 0;
  std::string path_on_host;
};

struct CreateSnapshot {
  std::string snapshot_path;
  std::string mem_file_path;
  bool diff = false;
};

struct LoadSnapshot {
  std::string snapshot_path;
  std::string mem_file_path;
  bool track_dirty_pages = false;
  bool resume_vm = false;
  /// Taps, by iface_id.
  std::map<std::string, std::string> network_overrides;
  std::optional<std::string> vsock_override;
};

/// A Config takes the place of the present one.
using Command = std::variant<Answer, Config, LoggerConfig, MetricsConfig, Start, Pause, Resume,
                             FlushMetrics, ReplaceDrive, CreateSnapshot, LoadSnapshot>;

Command interpret(const Request& request, const Status& status);

/// A snapshot's config, as `load` changes it.
Config with_overrides(Config config, const LoadSnapshot& load);

}  // namespace mayfly::vmm::firecracker
