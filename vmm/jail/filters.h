// The seccomp filters as BPF. The build runs policy.cc to write their definitions.
#pragma once

#include <linux/filter.h>

#include <array>
#include <cstdint>
#include <span>

namespace mayfly::vmm::jail {

using Filter = std::span<const sock_filter>;

extern const Filter kSetUp;
extern const Filter kSetUpWithPaths;
extern const Filter kLoop;
extern const Filter kLoopWithPaths;
extern const Filter kVcpu;
extern const Filter kVcpuWithTerminal;

/// Stands in a filter for the id of the process, which the build cannot know.
inline constexpr std::uint32_t kOwnPid = 0x7e1f'7e1f;

/// By number. An array of pointers would cost every start a relocation for each.
using CallNames = std::array<std::array<char, 32>, 512>;
extern const CallNames kCallNames;

}  // namespace mayfly::vmm::jail
