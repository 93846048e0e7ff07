// What a device has done since this process made it, by name.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace mayfly::devices {

using Counters = std::map<std::string, std::uint64_t>;

}  // namespace mayfly::devices
