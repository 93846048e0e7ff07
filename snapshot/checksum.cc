#include "snapshot/checksum.h"

#include <xxhash.h>

namespace mayfly::snapshot {

std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH64(bytes.data(), bytes.size(), seed);
}

}  // namespace mayfly::snapshot
