// Finds the host's settings that slow mayfly down or cap its sandboxes, for `mayfly doctor`. It
// changes none of them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/store/folders.h"

namespace mayfly::api::cli {

struct HostToCheck {
  /// The folder that holds proc/ and sys/.
  agent::Path root = "/";
  /// The agent's folder in /proc, or that of a process whose limits an agent would inherit.
  std::string process = "self";
  /// Without links in them.
  agent::Path state_folder;
  agent::Path cache_folder;
  /// The RAM that sandboxes may have, which says how many the host could hold.
  std::uint64_t memory_bytes = 0;
  /// From rings_count_as_locked().
  bool rings_are_locked = false;
};

/// Whether this kernel counts an io_uring against its user's limit on locked memory. That has
/// changed back and forth between releases, so it is tried.
bool rings_count_as_locked();

struct HostSetting {
  std::string name;
  /// What it is set to and, if that is bad, what it costs.
  std::string detail;
  /// Empty if the setting is good.
  std::string remedy;
  /// Whether it also matters while VMs run in the emulated host.
  bool affects_emulated_host = false;
};

/// Reads /proc and /sys. Leaves out the settings that this host lacks or hides.
std::vector<HostSetting> check_host_settings(const HostToCheck& host);

}  // namespace mayfly::api::cli
