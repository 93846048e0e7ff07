// The checksum of every snapshot format. It finds damage, not forgery.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace mayfly::snapshot {

/// XXH64. Passing one result as the next seed covers several pieces.
std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed = 0);

}  // namespace mayfly::snapshot
