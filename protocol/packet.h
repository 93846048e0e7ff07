// One packet of a SOCK_SEQPACKET socket, with descriptors attached.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"

namespace mayfly::protocol {

struct RawPacket {
  std::string bytes;
  std::vector<base::Fd> descriptors;
};

/// Both wait, even on a socket that is non-blocking. `bytes` is not empty.
void send_raw(const base::Fd& socket, std::string_view bytes, std::span<const int> descriptors);
/// Nothing once the peer has gone.
std::optional<RawPacket> receive_raw(const base::Fd& socket);

}  // namespace mayfly::protocol
