// What the agent holds at this moment, as the kernel counts it. An operator cannot look into the
// emulated host from outside, so the agent reports this itself.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <fstream>

#include "agent/store/folders.h"
#include "base/units.h"

namespace mayfly::agent {

struct Usage {
  std::uint64_t descriptors = 0;
  std::uint64_t resident_bytes = 0;
};

/// Run it off the loop: before Linux 6.2, descriptors can only be counted one by one.
inline Usage measure_usage() {
  constexpr const char* kDescriptors = "/proc/self/fd";
  Usage usage;
  struct stat folder{};
  usage.descriptors = ::stat(kDescriptors, &folder) == 0 && folder.st_size > 0
                          ? folder.st_size
                          : std::distance(std::filesystem::directory_iterator(kDescriptors), {});

  std::uint64_t mapped_pages = 0;
  std::uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  usage.resident_bytes = resident_pages * base::kPageSize;
  return usage;
}

}  // namespace mayfly::agent
