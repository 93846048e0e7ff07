// The checksum of every snapshot format. It finds damage, not forgery.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/fd.h"

namespace mayfly::snapshot {

/// XXH64. Passing one result as the next seed covers several pieces.
std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed = 0);

/// Of the first `size` bytes. Pages of zeros count for nothing, so holes are not read, and a copy
/// has the same checksum whether or not it keeps them.
std::uint64_t checksum_file(const base::Fd& file, std::uint64_t size, std::string_view what);

}  // namespace mayfly::snapshot
