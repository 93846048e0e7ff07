// The error for a request that failed because the host's disk is full.
#pragma once

#include <string_view>

#include "base/error.h"

namespace mayfly::agent {

inline constexpr std::string_view kStateDiskIsFull =
    "The host's disk that holds the agent's state folder is full. Try again once it has room";

[[noreturn]] inline void fail_for_full_disk() {
  base::fail(base::ErrorKind::kSystem, "the guest is waiting to write to its disk. {}",
             kStateDiskIsFull);
}

inline bool is_due_to_full_disk(const base::Error& error) {
  return std::string_view(error.what()).ends_with(kStateDiskIsFull);
}

/// For a failure to write in the state folder. A VMM, which has only descriptors, cannot say where.
inline base::Error naming_full_disk(const base::Error& error) {
  if (!std::string_view(error.what()).ends_with(base::describe_errno(ENOSPC))) {
    return error;
  }
  return {error.kind(), fmt::format("{}. {}", error.what(), kStateDiskIsFull)};
}

}  // namespace mayfly::agent
