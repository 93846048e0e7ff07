// What the agent holds at this moment, as the kernel counts it. An operator cannot look into the
// emulated host from outside, so the agent reports this itself.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "agent/store/folders.h"
#include "base/units.h"

namespace mayfly::agent {

struct Usage {
  /// VMM processes, those that are being destroyed among them.
  std::uint64_t vms = 0;
  std::uint64_t descriptors = 0;
  std::uint64_t resident_bytes = 0;
  /// Files in the state folder.
  std::uint64_t files = 0;
};

/// Blank VMMs, which wait for a VM, are left out.
inline Usage measure_usage(const Path& state_folder, std::uint64_t idle_vmms) {
  namespace fs = std::filesystem;
  Usage usage;
  usage.descriptors = std::distance(fs::directory_iterator("/proc/self/fd"), {});
  usage.files = std::distance(fs::recursive_directory_iterator(state_folder), {});

  std::ifstream children("/proc/thread-self/children");
  for (std::string pid; children >> pid;) {
    std::string name;
    std::ifstream("/proc/" + pid + "/comm") >> name;
    usage.vms += name == "mayfly-vmm" ? 1 : 0;
  }
  usage.vms -= std::min(usage.vms, idle_vmms);

  std::uint64_t mapped_pages = 0;
  std::uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  usage.resident_bytes = resident_pages * base::kPageSize;
  return usage;
}

}  // namespace mayfly::agent
