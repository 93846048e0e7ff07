// Wall-clock time, as replies and records write it.
#pragma once

#include <chrono>
#include <string>

namespace mayfly::base {

using WallTime = std::chrono::sys_time<std::chrono::milliseconds>;

WallTime wall_time();

/// RFC 3339 in UTC, such as 2026-03-01T12:00:00.250Z.
std::string time_text(WallTime time);

}  // namespace mayfly::base
