// A guest could fetch a secret in ranges that are each too short to be recognised. So the server is
// asked for a margin around a range, which is searched with it and then cut off.
#pragma once

#include <cstdint>
#include <optional>

#include "agent/net/http_parser.h"

namespace mayfly::agent::gateway {

/// With only `last`, it is that many bytes from the end, as in the header.
struct ByteRange {
  std::optional<std::uint64_t> first;
  std::optional<std::uint64_t> last;
  std::uint64_t margin = 0;
};

/// Returns what the guest asked for. A request for several ranges becomes one for the whole, as
/// HTTP allows.
std::optional<ByteRange> widen_range(Head& request, std::uint64_t margin);

/// The part of a reply's body that goes to the guest.
struct Slice {
  std::uint64_t skipped = 0;
  std::uint64_t size = 0;
};

/// Makes the head of a 206 into that of the reply to `wanted`, which may be a 416.
Slice narrow_range(Head& reply, const ByteRange& wanted);

}  // namespace mayfly::agent::gateway
